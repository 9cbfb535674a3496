import logging
import sys
import textwrap
from pathlib import Path

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

import burn_telemetry as bt

# Hydra 1.3 warns without this argument, and 1.4 warns about it.
VERSION = {"version_base": None} if hydra.__version__.startswith("1.3") else {}
CONFIG = """
    defaults:
      - _self_
      - logger: memory
    lr: 0.1
    seed: 0
"""


class App:
    """A Hydra app in the test's folder, run in the test's process."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys
        self.conf = Path("conf").absolute()
        self.runs = []
        self.configs = []
        self.write("config", CONFIG)

    def write(self, name, text):
        path = self.conf / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def compose(self, *overrides, name="config", **options):
        with hydra.initialize_config_dir(config_dir=str(self.conf), **VERSION):
            return hydra.compose(name, list(overrides), **options)

    def train(self, cfg):
        self.configs.append(cfg)
        self.runs.append(run := bt.start(cfg))
        run.define("loss", goal="min")
        run.log({"loss": cfg.get("lr", 1.0)})
        return cfg.get("lr", 1.0)

    def launch(self, *arguments, **options):
        """The seeds of the jobs that a sweep into `out` runs."""
        before = len(self.configs)
        self.printed = self.run("-m", *arguments, "hydra.sweep.dir=out", **options)
        return [cfg.seed for cfg in self.configs[before:]]

    def run(self, *arguments, task=None, code=0, name="config"):
        """Returns all that it printed."""
        self._monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
        function = task or self.train

        @hydra.main(config_path=str(self.conf), config_name=name, **VERSION)
        def main(cfg):
            return function(cfg)

        try:
            main()
            exited = 0
        except SystemExit as error:
            exited = error.code or 0
        printed = "".join(self._capsys.readouterr())
        assert exited == code, printed
        return printed

    def script(self, body):
        """Writes the app as `train.py`, for a process of its own."""
        arguments = {"config_path": "conf", "config_name": "config", **VERSION}
        Path("train.py").write_text(
            "import os, signal, sys, time\nimport hydra\nimport burn_telemetry as bt\n\n"
            f"@hydra.main(**{arguments})\ndef main(cfg):\n"
            f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
            "if __name__ == '__main__':\n    main()\n"
        )
        return "train.py"

    @property
    def names(self):
        return [run.name for run in self.runs]

    @property
    def statuses(self):
        return [bt.load(run.dir).status for run in self.runs]


@pytest.fixture
def store(monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    return store


@pytest.fixture
def app(monkeypatch, capsys):
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield App(monkeypatch, capsys)
    for handler in set(root.handlers) - set(handlers):  # Hydra's
        handler.close()
    root.handlers[:] = handlers
    root.setLevel(level)
    HydraConfig.instance().cfg = None
