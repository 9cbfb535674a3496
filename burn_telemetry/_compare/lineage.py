"""Following what a run used back to the runs that stored it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from burn_telemetry._journal.fetched import shown
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.records import ArtifactUse
from burn_telemetry._read.state import RunState, holds_run, read_state
from burn_telemetry._read.summary import summarize

_DEEPEST = 100


def lineage(state: RunState, inputs: Sequence[ArtifactUse]) -> list[dict[str, Any]]:
    """Its inputs. Each has the `run` that stored it, if that is found, with that run's `inputs`.

    A run that several inputs lead to has its own only at the first.
    """
    seen = {state.info.id}

    def inputs_of(
        state: RunState, inputs: Sequence[ArtifactUse], depth: int
    ) -> list[dict[str, Any]]:
        found = []
        for use in inputs:
            facts = {key: getattr(use, key) for key in ("path", "digest", "run_id", "name")}
            facts |= {"run": None, "dir": None, "inputs": []}
            if source := _source(use, state.folder.path):
                facts |= {
                    "run": source.labels.name or source.info.name,
                    "dir": shown(source.info.dir),
                }
                if source.info.id not in seen and depth < _DEEPEST:
                    seen.add(source.info.id)
                    own = summarize(source.folder, source.segments).inputs
                    facts["inputs"] = inputs_of(source, own, depth + 1)
            found.append(facts)
        return found

    return inputs_of(state, inputs, 0)


def _source(use: ArtifactUse, user: Path) -> RunState | None:
    for path in _places(Path(use.path), user) if use.run_id else ():
        try:
            if holds_run(path) and (state := read_state(path)).info.id == use.run_id:
                return state
        except (TelemetryError, OSError):  # some other folder, which is not ours to read
            continue
    return None


def _places(used: Path, user: Path) -> Iterator[Path]:
    """Where the run was, and where it would be if it had moved together with the one at `user`."""
    # Lightning saves in `checkpoints/` in the run's folder.
    folders = [above.parent for above in used.parents if above.name in ("artifacts", "checkpoints")]
    yield from used.parents
    for folder in folders:
        for start in range(1, len(folder.parts)):
            yield from (above.joinpath(*folder.parts[start:]) for above in user.parents)
