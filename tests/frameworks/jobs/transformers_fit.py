"""An ordinary Trainer script. Its argument names a thing that only rank 0 does, if any."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class EvaluateOnRank0(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.is_world_process_zero and state.global_step == 3:
            control.should_evaluate = True


fault = sys.argv[1]
torch.manual_seed(0)
config = GPT2Config(vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1)
rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(16, (24, 4))]
arguments = TrainingArguments(
    "output",
    use_cpu=True,
    ddp_backend="gloo",
    per_device_train_batch_size=2,
    max_steps=6,
    logging_steps=2,
    save_steps=4,
    report_to="none",
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows)
if fault == "callback":
    trainer.add_callback(EvaluateOnRank0)
trainer.train()  # callback
trainer.evaluate()
if fault == "evaluate" and trainer.is_world_process_zero():
    trainer.evaluate()  # evaluate
