"""Fits a line by gradient descent. How it is logged is decided outside this file."""

from dataclasses import dataclass
from typing import Any

import hydra
import numpy as np
from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, OmegaConf

import burn_telemetry as bt


@dataclass
class Optim:
    lr: float = 0.1
    momentum: float = 0.0


@dataclass
class Config:
    optim: Optim = MISSING
    steps: int = 20
    seed: int = 0
    patient_id: str = "P-4711-0815"
    logger: Any = MISSING
    telemetry: Any = MISSING


store = ConfigStore.instance()
store.store("schema", Config)
store.store("sgd", Optim(), group="optim")
store.store("momentum", Optim(momentum=0.5), group="optim")


def fit(optim: Optim, steps: int, seed: int = 0) -> float:
    """Logs to the open run, if there is one."""
    run = bt.current(optional=True)
    train, held_out = np.random.default_rng(seed).normal(size=(2, 64))
    slope = velocity = 0.0
    for step in range(steps):
        error = (slope - 3) * train
        velocity = optim.momentum * velocity + 2 * np.mean(error * train)
        slope -= optim.lr * velocity
        run.log({"train/loss": np.mean(error**2)}, step=step)
    loss = float(np.mean(((slope - 3) * held_out) ** 2))
    run.log({"val/loss": loss}, step=steps, level="epoch")
    return loss


# Hydra 1.3 warns without this argument, and 1.4 warns about it.
VERSION = {"version_base": None} if hydra.__version__.startswith("1.3") else {}


@hydra.main(config_path="conf", config_name="config", **VERSION)
def main(cfg):
    # A saved config has lost its types, and the merge gives them back.
    config = OmegaConf.to_object(OmegaConf.merge(Config, cfg))
    with bt.start(cfg):
        return fit(config.optim, config.steps, config.seed)


if __name__ == "__main__":
    main()
