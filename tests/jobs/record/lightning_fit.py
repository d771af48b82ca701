"""An ordinary Lightning script, with validation, a synchronized metric and a checkpoint."""

import lightning
import torch
from torch.utils.data import DataLoader


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))

    def training_step(self, batch):
        return self.layers(batch).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.layers(batch).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, accumulate_grad_batches=2
    )
    trainer.fit(Regression(), *(DataLoader(torch.randn(size, 4), 4) for size in (32, 16)))
