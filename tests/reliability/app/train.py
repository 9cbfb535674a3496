"""A Hydra app that logs five steps and ends as it is told. It leaves closing to us."""

import os
import signal
import sys
import time
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import open_dict

import burn_telemetry as bt
from burn_telemetry._read.state import find_runs, read_state

SIGNALS = {"ctrl_c": "SIGINT", "sigterm": "SIGTERM", "warning": "SIGUSR1", "sigkill": "SIGKILL"}


def train(run, steps):
    for step in steps:
        run.log({"loss": step / 2}, step=step)


def over(sweep_dir):
    return sum(not read_state(folder).live for folder in find_runs(sweep_dir))


def first_step(run):
    """The first attempt gets past its checkpoint, and waits there for the test to stop it."""
    checkpoint = Path(f"checkpoint-{run.name}-{os.environ.get('SLURM_PROCID', 0)}")
    if not checkpoint.exists():
        train(run, range(3))
        for step in range(3, 8):
            run.log({"loss": -1.0}, step=step)
        run.flush()
        checkpoint.touch()
        time.sleep(1000)
    return 3


@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    number = HydraConfig.get().job.get("num", 0)
    ending = cfg.endings[min(number, len(cfg.endings) - 1)]
    with open_dict(cfg):
        for key in cfg.without[number] if cfg.without else ():
            del cfg.logger[key]

    run = bt.start(cfg)
    run.log_params({"pid": os.getpid()})
    if ending != "wait":  # a restart with another value for it would be another experiment
        run.log_params({"over_at_start": over(run.dir.parent)})
    train(run, range(first_step(run) if ending == "wait" else 0, 5))
    while not number and cfg.others and over(run.dir.parent) < cfg.others:
        time.sleep(0.2)
    if ending == "exception":
        raise OSError("no data")
    if ending.startswith("exit_"):
        sys.exit(int(ending[5:]))
    if ending in SIGNALS:
        run.expect(steps=8)
        signal.raise_signal(getattr(signal, SIGNALS[ending]))
        train(run, range(5, 8))  # the launcher's handler has let it go on
    return cfg.lr


if __name__ == "__main__":
    main()
