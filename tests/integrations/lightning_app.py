"""A Hydra app on Lightning that sends itself a real signal where it is told to."""

import os
import signal
from pathlib import Path

import hydra
import lightning as L
from hydra.core.config_store import ConfigStore
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_parts import BATCHES, QUIET, Steps, loader

import burn_telemetry as bt
from burn_telemetry.integrations.lightning import TelemetryLogger

ConfigStore.instance().store(
    "config",
    {"defaults": ["_self_", {"logger": "jsonl"}], "signal": None, "at": "train", "trainer": {}},
)


class Model(Steps, L.LightningModule):
    signal = at = None

    def on_train_batch_start(self, batch, index):
        if self.at == "train" and self.global_step == 5:
            self.send()

    def on_validation_batch_start(self, batch, index):
        if self.at == "validation" and self.current_epoch == 1 and index == BATCHES - 1:
            self.send()

    def send(self):
        if self.signal and "SLURM_RESTART_COUNT" not in os.environ:
            os.kill(os.getpid(), getattr(signal, self.signal))


@hydra.main(version_base=None, config_name="config")
def main(cfg):
    bt.start(cfg)
    model = Model()
    model.signal, model.at = cfg.signal, cfg.at
    saver = ModelCheckpoint(monitor="val/loss")
    options = {**QUIET, **cfg.trainer}
    trainer = L.Trainer(logger=TelemetryLogger(), max_epochs=3, callbacks=[saver], **options)
    trainer.fit(model, loader(), loader())
    trainer.test(model, loader(), verbose=False)
    Path("reached-the-end").touch()


if __name__ == "__main__":
    main()
