"""What a backend refused for good, kept so that it can be named and sent again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from burn_telemetry._delivery.bookmark import Bookmark

# Past this many stretches, a new one joins the last. What lies between is then sent twice.
_MOST_STRETCHES = 200


@dataclass(eq=False)
class Refusal:
    """`count` of the records from `start` to `end` were refused."""

    start: Bookmark
    end: Bookmark
    count: int
    reason: str
    part: str = ""

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Refusal:
        start, end = Bookmark.parse(data["start"]), Bookmark.parse(data["end"])
        return cls(start, end, int(data["count"]), str(data["reason"]), str(data["part"]))


def add_refusal(refusals: list[Refusal], new: Refusal, apart_from: Sequence[Refusal] = ()) -> None:
    """Extends the last refusal of the same part if `new` follows it, unless it is `apart_from`."""
    last = next((r for r in reversed(refusals) if r.part == new.part and r not in apart_from), None)
    if last is None or (last.end.position < new.start.position and len(refusals) < _MOST_STRETCHES):
        refusals.append(new)
        return
    last.start = min(last.start, new.start, key=lambda mark: mark.position)
    last.end, last.count, last.reason = new.end, last.count + new.count, new.reason


def describe_refusals(refusals: Sequence[Refusal]) -> str:
    """Such as "refused 100 records for good (HTTP 400: too old)"; empty if there are none."""
    reasons = {refusal.part: refusal.reason for refusal in refusals}
    count = sum(refusal.count for refusal in refusals)
    return f"refused {count} records for good ({'; '.join(reasons.values())})" if refusals else ""
