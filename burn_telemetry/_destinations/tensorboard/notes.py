"""What is said about the run as a whole: texts and hyperparameters, by tag."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import markdown_block, markdown_yaml
from burn_telemetry._destinations.output_files import OUR_NODES, documents, identity
from burn_telemetry._destinations.tensorboard import summaries
from burn_telemetry._model.flatten import flatten

STATUS_TAG = "_run/status"


def opening(run: RunInfo) -> dict[str, bytes]:
    return _texts(**documents(run))


def parameters(run: RunInfo) -> dict[str, bytes]:
    # The dashboard averages trials of one name, and two sweeps may well repeat a run's name.
    trial = f"{run.name} ({run.id[:8]}{f', rank {run.rank}' if run.rank else ''})"
    # These would each add dozens of columns. The texts have them.
    config = _without(run.config, *OUR_NODES)
    about = {key: fact for key, fact in identity(run).items() if key not in ("name", "id")}
    # The table opens on the first five names that differ between runs, and "~" sorts last.
    facts = {"~run": about, "~environment": _without(run.environment, "packages")}
    values = {name: value for name, value in flatten(facts).items() if value not in ({}, [])}
    values |= flatten(config) | run.params
    return {
        summaries.HPARAMS_TAG: summaries.hparams(trial, run.started, values),
        **_texts(params=run.params),
    }


def ending(run: RunInfo, status: str, ended: float) -> dict[str, bytes]:
    markdown = f"{status}\n\n{markdown_block(run.error)}" if run.error else status
    return {
        STATUS_TAG: summaries.text(STATUS_TAG, markdown),
        summaries.END_TAG: summaries.session_end(status, ended),
    }


def _without(nested: Mapping[str, Any], *nodes: str) -> dict[str, Any]:
    return {k: v for k, v in nested.items() if k not in nodes or not isinstance(v, Mapping)}


def _texts(**documents: Mapping[str, Any]) -> dict[str, bytes]:
    tagged = {f"_run/{name}": data for name, data in documents.items() if data}
    return {tag: summaries.text(tag, markdown_yaml(data)) for tag, data in tagged.items()}
