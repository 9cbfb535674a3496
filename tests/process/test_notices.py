"""A loss of data is said exactly once, however `logging` is set up."""

import logging
import sys

import pytest

from burn_telemetry._model.notices import Once, logger, warn_of_loss


@pytest.mark.parametrize(
    "setup",
    [
        {},
        {"disabled": True},
        {"level": logging.ERROR},
        {"handlers": [logging.NullHandler()]},
        {"handlers": [logging.StreamHandler(None)]},
    ],
    ids=["last resort", "disabled", "level", "null handler", "handler"],
)
def test_a_loss_is_said_once_on_stderr(setup, monkeypatch, capsys):
    for name, value in {"propagate": False, "handlers": [], "_cache": {}, **setup}.items():
        monkeypatch.setattr(logger, name, value)
    for handler in logger.handlers:
        handler.stream = sys.stderr
    warn_of_loss("3 points\x1b are lost")
    once = Once()
    for _ in range(2):
        once.warn("disk", "more are lost", loss=True)
    assert capsys.readouterr().err.splitlines() == [
        r"burn-telemetry: 3 points\x1b are lost",
        "burn-telemetry: more are lost",
    ]
