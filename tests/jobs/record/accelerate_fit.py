"""An ordinary Accelerate script, with gradient accumulation and a gathered metric."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters())
model, optimizer, batches = accelerator.prepare(model, optimizer, DataLoader(torch.randn(36, 4), 4))
for _ in range(2):
    for batch in batches:
        with accelerator.accumulate(model):
            loss = model(batch).square().mean()
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
    accelerator.print(accelerator.gather_for_metrics(loss.detach()[None]))
accelerator.wait_for_everyone()
accelerator.end_training()
