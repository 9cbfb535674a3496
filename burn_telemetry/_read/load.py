"""Reading a whole run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from burn_telemetry._journal.child_logs import orphans
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.reader import MALFORMED, Reader
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.notices import Once, warn
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.history import History
from burn_telemetry._read.state import read_state


def load(run_dir: str | os.PathLike[str], *, rank: int = 0) -> History:
    """Everything that one rank of the run in `run_dir` has logged. The run may still be going."""
    state = read_state(Path(os.path.expanduser(run_dir)), rank)
    own = [segment for segment in state.segments if segment.rank == rank]
    if state.segments and not own:
        warn(f"rank 0 has not opened the run in {run_dir}: try rank={state.segments[0].rank}.")
    columns, problems = read_columns(state.folder, own)
    problems = [*state.problems, *problems]
    if problems:
        more = f" (and {len(problems) - 1} more in .problems)" if len(problems) > 1 else ""
        warn(f"the run in {run_dir} is damaged, and the rest was read: {problems[0]}{more}")
    return History(state.info, state.status, columns, problems, error=state.error)


def read_columns(folder: RunFolder, segments: Iterable[Segment]) -> tuple[Columns, list[str]]:
    """The points in the journals of one rank, and the damage found."""
    media, once = MediaStore(folder.media), Once()

    def resolve(value: Any) -> Any:
        try:
            return media.get(value) if isinstance(value, dict) else value
        except MALFORMED as error:
            once.warn("media", f"a value in {folder.path} is damaged and reads as None: {error}")
            return None

    columns = Columns(resolve)
    problems = []
    for segment in segments:
        reader = Reader(folder, FileSource(segment.path))
        try:
            for frames in chain(reader.scanner, map(orphans, [folder], [segment])):
                blocks, events = reader.columns(frames, columns.count)
                columns.count += len(frames)
                for block in blocks:
                    columns.add_block(block)
                for order, record in events:
                    columns.add(order, record)
            problems += reader.problems(segment.path.name)
        except OSError as error:
            problems.append(f"{segment.path.name}: {error.strerror}")
    return columns, problems
