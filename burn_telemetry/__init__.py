"""The logging layer for Hydra training code.

Names are imported on first use, so that importing the package costs almost nothing.
"""

from __future__ import annotations

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from burn_telemetry._compare import load_sweep
    from burn_telemetry._destinations.alerts import Alerts
    from burn_telemetry._destinations.base import Destination, RunInfo
    from burn_telemetry._destinations.console import Console
    from burn_telemetry._destinations.jsonl import Jsonl
    from burn_telemetry._destinations.memory import Memory
    from burn_telemetry._destinations.mlflow import MLflow
    from burn_telemetry._destinations.otel import OTel
    from burn_telemetry._destinations.rerun import Rerun
    from burn_telemetry._destinations.tensorboard import TensorBoard
    from burn_telemetry._destinations.wandb import Wandb
    from burn_telemetry._hydra.start import start
    from burn_telemetry._model.errors import ConfigError, DeliveryError, TelemetryError
    from burn_telemetry._model.records import Level
    from burn_telemetry._model.values import Audio, Histogram, Image, Table, Tensor, Text, Video
    from burn_telemetry._read.history import History
    from burn_telemetry._remote.fetch.urls import load
    from burn_telemetry._run.current import current
    from burn_telemetry._run.run import Run, attach

__version__ = "0.1.0"

__all__ = [
    "Alerts",
    "Audio",
    "ConfigError",
    "Console",
    "DeliveryError",
    "Destination",
    "Histogram",
    "History",
    "Image",
    "Jsonl",
    "Level",
    "MLflow",
    "Memory",
    "OTel",
    "Rerun",
    "Run",
    "RunInfo",
    "Table",
    "TelemetryError",
    "Tensor",
    "TensorBoard",
    "Text",
    "Video",
    "Wandb",
    "attach",
    "current",
    "load",
    "load_sweep",
    "start",
]

_EXPORTS = {
    "_destinations.alerts": ("Alerts",),
    "_destinations.base": ("Destination", "RunInfo"),
    "_destinations.console": ("Console",),
    "_destinations.jsonl": ("Jsonl",),
    "_destinations.memory": ("Memory",),
    "_destinations.mlflow": ("MLflow",),
    "_destinations.otel": ("OTel",),
    "_destinations.rerun": ("Rerun",),
    "_destinations.tensorboard": ("TensorBoard",),
    "_destinations.wandb": ("Wandb",),
    "_model.errors": ("ConfigError", "DeliveryError", "TelemetryError"),
    "_read.history": ("History",),
    "_hydra.start": ("start",),
    "_model.records": ("Level",),
    "_run.current": ("current",),
    "_run.run": ("Run", "attach"),
    "_remote.fetch.urls": ("load",),
    "_compare": ("load_sweep",),
    "_model.values": ("Audio", "Histogram", "Image", "Table", "Tensor", "Text", "Video"),
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "testing":
            return _import_module(f"{__name__}.testing")
        for module, names in _EXPORTS.items():
            if name in names:
                value = globals()[name] = getattr(_import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
