"""An ordinary Accelerate script. Its argument names a thing that only rank 0 does, if any."""

import sys

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

fault = sys.argv[1]
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters())
model, optimizer, batches = accelerator.prepare(model, optimizer, DataLoader(torch.randn(36, 4), 4))


def save():
    accelerator.wait_for_everyone()  # save
    accelerator.save_model(model, "model")


for _ in range(2):
    for batch in batches:
        with accelerator.accumulate(model):
            loss = model(batch).square().mean()
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
    if fault == "log" and accelerator.is_main_process:
        print(accelerator.reduce(loss.detach(), "mean"))  # log
    accelerator.print(accelerator.gather_for_metrics(loss.detach()[None]))
if fault == "save" and accelerator.is_main_process:
    save()
accelerator.wait_for_everyone()
accelerator.end_training()
