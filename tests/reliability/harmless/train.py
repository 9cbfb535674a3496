"""A seeded Hydra app that writes down all that it can observe. WITHOUT_US leaves us out."""

import contextlib
import faulthandler
import json
import logging
import os
import pickle
import random
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import hydra
import numpy as np
from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, OmegaConf

WITH_US = not os.environ.get("WITHOUT_US")
if WITH_US:
    import burn_telemetry as bt


@dataclass
class Config:
    out: str = MISSING
    seed: int = 0
    lr: float = 0.1
    noise: float = 0.5
    ending: str = "return"
    workers: int = 0


ConfigStore.instance().store("structured", Config)


class Noise:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        import torch

        return torch.rand(3) + random.random()


def batches(cfg):
    if not cfg.workers:
        return (np.random.rand(2, 3) + random.random() for _ in range(4))
    import torch

    torch.manual_seed(cfg.seed)
    loader = torch.utils.data.DataLoader(Noise(), 2, shuffle=True, num_workers=cfg.workers)
    return (batch.numpy() + torch.rand(1).item() for batch in loader)


def surroundings():
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
    handlers = [signal.getsignal(number) for number in numbers]
    return {
        "handlers": [getattr(handler, "__qualname__", None) or handler for handler in handlers],
        "log handlers": [type(handler).__name__ for handler in logging.root.handlers],
        "exit pickles": pickle.loads(pickle.dumps(sys.exit)) is sys.exit,
        "terminal": [os.isatty(1), os.isatty(2)],
        "numpy errors": np.geterr(),
    }


def end(ending):
    if ending == "exception":
        raise OSError("no data")
    if ending == "exit":
        sys.exit(3)
    if ending == "sigterm":
        signal.raise_signal(signal.SIGTERM)
    if ending == "abort":
        faulthandler._sigabrt()


@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    OmegaConf.register_new_resolver("uniform", lambda a, b: random.uniform(a, b), replace=True)
    random.seed(cfg.seed), np.random.seed(cfg.seed)
    heard = []
    signal.signal(signal.SIGUSR1, lambda number, frame: heard.append("set before"))
    with bt.start(cfg) if WITH_US else contextlib.nullcontext() as run:
        before = signal.signal(signal.SIGUSR1, lambda *args: heard.append(before(*args)))
        signal.raise_signal(signal.SIGUSR1)
        weights, noises = np.random.rand(3), []
        for step, batch in enumerate(batches(cfg)):
            noises.append(cfg.noise)
            errors = batch @ weights - noises[-1]
            weights -= cfg.lr * errors @ batch
            logging.getLogger("app").info("step %d", step)
            if run:
                run.log({"loss": np.square(errors).mean(), "errors": bt.Histogram(errors)}, step)
        if run:
            run.flush()
        seen = {"weights": weights.tolist(), "noises": noises, "heard": heard, **surroundings()}
        seen["next draws"] = [random.random(), np.random.rand()]
        Path(cfg.out, f"{cfg.seed}.json").write_text(json.dumps(seen))
        end(cfg.ending)
    return float(weights.sum())


if __name__ == "__main__":
    main()
