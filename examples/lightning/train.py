"""Classifies scikit-learn's handwritten digits with Lightning.

python train.py -m lr=0.01,0.001 logger=tensorboard+rerun
"""

import hydra
import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from omegaconf import DictConfig
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import burn_telemetry as bt
from burn_telemetry.integrations.lightning import TelemetryLogger


class Classifier(L.LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def score(self, stage: str, batch: list[Tensor]) -> Tensor:
        images, labels = batch
        logits = self.net(images)
        loss = nn.functional.cross_entropy(logits, labels)
        accuracy = (logits.argmax(dim=1) == labels).float().mean()
        self.log_dict({f"{stage}/loss": loss, f"{stage}/accuracy": accuracy})
        return loss

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self.score("train", batch)

    def validation_step(self, batch: list[Tensor]) -> None:
        self.score("val", batch)

    def test_step(self, batch: list[Tensor]) -> None:
        self.score("test", batch)

    def on_train_epoch_end(self) -> None:
        # The logger's experiment is the run, which takes more than numbers.
        weights = {name: bt.Histogram(p) for name, p in self.net.named_parameters()}
        self.logger.experiment.log({"weights": weights}, self.global_step - 1, level="epoch")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


# Hydra 1.3 warns without version_base, and 1.4 warns with it.
VERSION = {"version_base": None} if hydra.__version__.startswith("1.3") else {}


@hydra.main(config_path="conf", config_name="config", **VERSION)
def main(cfg: DictConfig) -> None:
    torch.set_num_threads(1)  # on a model this small, threads only wait for each other
    L.seed_everything(cfg.seed)
    digits = load_digits()
    data = TensorDataset(torch.tensor(digits.images / 16).float(), torch.tensor(digits.target))
    train, val, test = random_split(data, [0.7, 0.15, 0.15], torch.Generator().manual_seed(0))

    with bt.start(cfg):
        best = ModelCheckpoint(monitor="val/accuracy", mode="max")
        trainer = L.Trainer(**cfg.trainer, logger=TelemetryLogger(), callbacks=[best])
        trainer.fit(Classifier(cfg.lr), DataLoader(train, 32, shuffle=True), DataLoader(val, 512))
        trainer.test(dataloaders=DataLoader(test, 512), ckpt_path="best")


if __name__ == "__main__":
    main()
