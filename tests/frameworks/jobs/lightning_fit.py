"""An ordinary Lightning script. Its argument names a thing that rank 0 does otherwise, if any."""

import sys

import lightning
import torch
from torch.utils.data import DataLoader

fault = sys.argv[1]


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))

    def training_step(self, batch):
        loss = self.layers(batch).square().mean()
        if fault == "log" and self.trainer.is_global_zero and self.current_epoch == 1:
            self.log("training loss", loss, sync_dist=True, prog_bar=True)  # log
        if fault == "step_order":
            for name, value in self.in_own_order(loss=loss, tokens=100.0).items():
                self.log(name, value, sync_dist=True)
        return loss

    def on_train_epoch_end(self):
        if fault == "save" and self.trainer.is_global_zero:
            self.trainer.save_checkpoint("last.ckpt")  # save

    def validation_step(self, batch):
        metrics = {"error": self.layers(batch).square().mean(), "samples": 100.0}
        if fault == "epoch_order":
            metrics = self.in_own_order(**metrics)
        self.log_dict(metrics, sync_dist=True)

    def in_own_order(self, **metrics):
        """As a loop over a set of the names would give them, but the same in every run."""
        return dict(sorted(metrics.items(), reverse=self.trainer.is_global_zero))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, accumulate_grad_batches=2
    )
    trainer.fit(Regression(), *(DataLoader(torch.randn(size, 4), 4) for size in (32, 16)))
