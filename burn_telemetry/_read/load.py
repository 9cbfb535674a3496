"""Reading a whole run."""

from __future__ import annotations

import os
from pathlib import Path

from burn_telemetry._journal import fetched
from burn_telemetry._model.notices import damage_in, warn
from burn_telemetry._read.history import History
from burn_telemetry._read.journals import read_columns
from burn_telemetry._read.state import read_state


def load(run_dir: str | os.PathLike[str], *, rank: int | None = None) -> History:
    """`bt.load`, for a folder on this machine."""
    state = read_state(Path(os.path.expanduser(run_dir)), rank or 0)
    where = fetched.shown(os.fspath(run_dir))
    own = [segment for segment in state.segments if rank in (None, segment.rank)]
    is_one_node = (state.folder.journal / "remote").is_dir()  # rank 0 may be on another
    if state.segments and state.segments[0].rank and not rank and not is_one_node:
        warn(f"rank 0 has not opened the run in {where}: try rank={state.segments[0].rank}.")
    columns, problems = read_columns(state.folder, own)
    problems = [*state.problems, *problems]
    damage = damage_in(problems)
    if damage:
        more = f" (and {len(damage) - 1} more in .problems)" if len(damage) > 1 else ""
        warn(f"the run in {where} is damaged, and the rest was read: {damage[0]}{more}")
    return History(state.info, state.status, columns, problems, error=state.error, _state=state)
