"""Which rows W&B has, so that reopening a run neither loses nor repeats one.

W&B acknowledges nothing before `finish`. But each record makes one row, and the server holds the
first so many and says how many on resume. So the journal is replayed, and those are passed over.
A replay has the records of attached jobs in another order, so the state says whose each row was.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import chain
from typing import Any

from burn_telemetry._destinations.wandb import account

_ROWS_HELD = """
query RowsHeld($entity: String, $project: String, $name: String!) {
  model(name: $project, entityName: $entity) { bucket(name: $name) { historyLineCount } }
}
"""


def rows_held(sdk_run: Any) -> int:
    """Asks the server. The SDK's own step follows the summary, which can overtake the rows."""
    if not sdk_run.resumed:
        return 0
    which = {"entity": sdk_run.entity, "project": sdk_run.project, "name": sdk_run.id}
    try:
        from wandb.apis.public.service_api import ServiceApi

        # It knows every kind of credentials.
        answer: Any = ServiceApi(sdk_run.settings).execute_graphql(_ROWS_HELD, which)
    except (ImportError, AttributeError, TypeError):
        answer = account.ask(sdk_run.settings.base_url, account.api_key(), _ROWS_HELD, which)
    return int(answer["model"]["bucket"]["historyLineCount"] or 0)


class SentRows:
    def __init__(self, state: dict[str, Any], filters: list[Any], held: int) -> None:
        """`held` is how many rows W&B has; `filters` are the options that select records."""
        if not held:
            state.update(first=0, since=0.0, settled=0, time=0.0, order=[])
        elif state.get("filters", filters) != filters:
            # Other records make rows now, so counting starts again after the last one sent.
            state.update(first=held, since=state["time"], order=[])
        state["filters"] = filters
        self._state = state
        self._held = held
        self._next: int = state.get("first", 0)
        #: Stretches of rows, each as its attached job (None for the run itself) and its length.
        self._order: list[list[Any]] = []
        stretches = defaultdict(list)
        for job, length in state.get("order", ()):
            if rows := range(self._next, min(self._next + length, held)):
                stretches[job].append(rows)
                self._order.append([job, len(rows)])
                self._next = rows.stop
        self._held_rows = {job: chain(*rows) for job, rows in stretches.items()}
        self._since: float = state.get("since", 0.0)
        self._settled: int = state.get("settled", 0)
        self._time: float = state.setdefault("time", 0.0)

    def number(self, time: float, job: int | None = None) -> int:
        """The row of the next record; -1 for one from before the filters changed."""
        if time <= self._since:
            return -1
        self._time = max(self._time, time)
        if job in self._held_rows and (row := next(self._held_rows[job], None)) is not None:
            return row
        if not self._order or self._order[-1][0] != job:
            self._order.append([job, 0])
        self._order[-1][1] += 1
        self._next += 1
        return self._next - 1

    def lacks(self, row: int) -> bool:
        return row >= self._held

    def may_lack_file(self, row: int) -> bool:
        """Files travel apart from rows, and only a finished upload vouches for them."""
        return row >= min(self._settled, self._held)

    def store(self, *, finished: bool = False) -> None:
        self._state.update(time=self._time, order=self._order)
        if finished:
            self._state["settled"] = self._next
