"""Editing what is said about runs: tags, a note, a name, and whether they are ranked."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._compare.entry import Entry
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.notes import add_note
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.records import Label
from burn_telemetry._model.site_files import site_rules
from burn_telemetry._read.state import read_state

_LONGEST = {"tag": 255, "name": 255, "note": 100_000}


def edit(
    entries: Sequence[Entry],
    *,
    tag: Sequence[str] = (),
    untag: Sequence[str] = (),
    note: str | None = None,
    name: str | None = None,
    exclude: bool | None = None,
    completed: bool | None = None,
) -> list[Entry]:
    """Adds one label to each entry that has a run, and returns those. All is checked first."""
    runs = [entry for entry in entries if entry.id]
    label = Label(
        time.time(),
        tag=[_checked("tag", text) for text in tag],
        untag=[_checked("tag", text) for text in untag],
        note=note and _checked("note", note),
        name=name and _checked("name", name),
        excluded=exclude,
        completed=completed,
    )
    label = Redactor(site_rules()).record(label)
    if both := set(tag) & set(untag):
        raise TelemetryError(f"the tag {min(both)!r} is both added and removed: choose one")
    if not runs:
        raise TelemetryError("there is no run to edit: `ls` with the same filter lists none")
    if name and len(runs) > 1:
        raise TelemetryError(f"a name is for one run, and {len(runs)} are chosen")
    for run in runs if completed else ():
        if run.status not in ("preempted", "interrupted", "finished"):
            raise TelemetryError(
                f"{run.name} is {run.status}: only a run that was preempted or interrupted can "
                "be marked as completed"
            )
    for done, run in enumerate(runs):
        try:
            add_note(RunFolder(Path(str(run.path))), label)
            run.label(read_state(Path(str(run.path))))
        except OSError as error:
            raise TelemetryError(
                f"cannot edit {run.path}: {error.strerror or error} ({done} of {len(runs)} runs "
                "were edited before it)"
            ) from None
    return runs


def _checked(kind: str, text: str) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > _LONGEST[kind]:
        longest = f"{_LONGEST[kind]:,}"
        raise TelemetryError(f"a {kind} is a text of 1 to {longest} characters, not {text!r:.40}")
    return text
