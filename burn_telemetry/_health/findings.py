"""What went wrong in a run, each time with the rank that caused it, not those that suffered."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from burn_telemetry._health import stalls
from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.job_watch import how_it_died
from burn_telemetry._health.rank_facts import RankFacts
from burn_telemetry._model.losses import is_loss
from burn_telemetry._model.notices import last_words
from burn_telemetry._model.records import Alert
from burn_telemetry._read.state import RunState

# How a rank fails for want of another.
_LOST_A_PEER = re.compile(
    r"connection (closed|reset|refused|aborted)|by peer|timed? ?out|broken ?pipe|BrokenBarrier"
    r"|remote process|EOFError|DistNetworkError|DistStoreError|ncclRemoteError",
    re.IGNORECASE,
)
_NEARLY_FULL = 0.85
_GIB = 1 << 30


class Finding(NamedTuple):
    kind: str
    text: str
    rank: int | None = None
    evidence: Sequence[str] = ()
    time: float = 0.0


def who(facts: RankFacts) -> str:
    return f"rank {facts.rank}" + (f" on {facts.host}" if facts.host else "")


def listed(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{more}"


def non_finite(ranks: Sequence[RankFacts], *, losses: bool) -> Finding | None:
    turns = [(t, r) for r in ranks for t in r.non_finite if is_loss(t.name) == losses]
    if not turns:
        return None
    turn, facts = min(turns, key=lambda pair: (pair[0].step, pair[0].time))
    first = sorted({r.rank for t, r in turns if t.step == turn.step})
    what = f"{turn.name} turned {turn.value} at step {turn.step}"
    if len(first) > 1:
        return Finding("non_finite", f"{what}, on {listed(first)} at once", time=turn.time)
    later = [(t.step, r.rank) for t, r in turns if r is not facts]
    evidence = ["it reached rank {1} at step {0}".format(*min(later))] if later else []
    return Finding("non_finite", f"{what}, first on {who(facts)}", facts.rank, evidence, turn.time)


def death(ranks: Sequence[RankFacts], alerts: Sequence[Alert]) -> Finding | None:
    """A rank that died without a warning. The launcher ends the others with one."""
    crashed = [r for r in ranks if r.status == "killed" and not r.error]
    if not crashed:
        return None
    seen_dying = {alert.rank for alert in alerts if alert.kind == "died"}
    earliest = min(facts.last_seen for facts in crashed)
    suspects = (
        [r for r in crashed if r.reading and r.reading.signal]
        or [r for r in crashed if r.rank in seen_dying]
        or [r for r in crashed if r.last_seen < earliest + 1.5]
    )
    facts = min(suspects, key=lambda facts: facts.last_seen)
    reading = facts.reading or Reading()
    how = how_it_died(reading, facts.seen)
    step = "before its first step" if facts.last_step is None else f"after step {facts.last_step}"
    evidence = []
    if not reading.signal and (place := stalls.place_of(reading)):
        evidence.append(f"it was last seen at {place}")
    if reading.memory and reading.memory_limit:
        full = ", so it may have run out" * (reading.memory > _NEARLY_FULL * reading.memory_limit)
        used, limit = reading.memory / _GIB, reading.memory_limit / _GIB
        evidence.append(f"it last had {used:.2f} of {limit:.1f} GiB of memory{full}")
    if len(suspects) > 1 and not reading.signal:
        text = f"{listed([r.rank for r in suspects])} died together {step}: each {how}"
        return Finding("died", text, None, evidence, facts.last_seen)
    return Finding("died", f"{who(facts)}, {step}, {how}", facts.rank, evidence, facts.last_seen)


def failure(ranks: Sequence[RankFacts], *, of_its_own: bool) -> Finding | None:
    """The first exception that is, or is not, about the loss of another rank."""
    failed = [r for r in ranks if r.status == "failed" and _lost_a_peer(r, ranks) != of_its_own]
    if not failed:
        return None
    facts = min(failed, key=lambda facts: facts.last_seen)
    step = "" if facts.last_step is None else f" after step {facts.last_step}"
    text = f"{who(facts)} failed{step}" + (f": {last_words(facts.error)}" if facts.error else "")
    return Finding("failed", text, facts.rank, (), facts.last_seen)


def stall(ranks: Sequence[RankFacts], until: float | None) -> Finding | None:
    """A stall that had begun by the time `until`; without it, by now or by the run's end."""
    readings = current_readings(ranks)
    if not readings:
        return None
    running = any(facts.status == "running" and not facts.seen for facts in ranks)
    end = time.time() if running else max(until or 0.0, *(r.last_seen for r in ranks))
    seconds = stalls.stalled_for(readings, end if until is None else until)
    # The job may give up before the pause counts as a stall.
    gave_up = until is None and any(_lost_a_peer(facts, ranks) for facts in ranks)
    if seconds is None and not gave_up:
        return None
    suspects, reasons = stalls.culprits(readings)
    if seconds is None and len(suspects) == len(readings):
        return None
    pause = (
        f"no step for {stalls.duration(max(stalls.idle_of(readings[r], end) for r in suspects))}"
    )
    if len(suspects) == len(readings) > 1:
        places = {stalls.place_of(reading) for reading in readings.values()} - {None}
        evidence = [f"a rank is at {place}" for place in sorted(map(str, places))[:4]]
        return Finding("stall", f"all ranks stalled, and none stands out: {pause}", None, evidence)
    facts = next(facts for facts in ranks if facts.rank == suspects[0])
    place = stalls.place_of(readings[facts.rank])
    step = "before its first step" if facts.last_step is None else f"after step {facts.last_step}"
    text = f"{who(facts)} stalled {step}" + (f", at {place}" if place else "") + f": {pause}"
    if len(readings) == 1 and readings[facts.rank].holds_gil:
        reasons.append("a call holds the GIL")
    if suspects[1:]:
        reasons.append(f"the same goes for {listed(suspects[1:])}")
    if others := [r for r in readings if r not in suspects and stalls.place_of(readings[r])]:
        reasons.append(f"rank {others[0]} is at {stalls.place_of(readings[others[0]])}")
    return Finding("stall", text, facts.rank, reasons)


def missing(ranks: Sequence[RankFacts]) -> Finding | None:
    absent = [facts.rank for facts in ranks if facts.status == "missing"]
    if not absent:
        return None
    text = f"{listed(absent)} {'are' if absent[1:] else 'is'} missing, and never opened the run"
    hint = "a rank that died while starting leaves its error only in the launcher's output"
    return Finding("missing", text, absent[0], [hint])


def stop(ranks: Sequence[RankFacts]) -> Finding | None:
    """An end that came from outside, or that the program chose."""
    stopped = [r for r in ranks if r.status in ("preempted", "interrupted", "pruned")]
    stopped = stopped or [facts for facts in ranks if facts.status == "killed" and facts.error]
    if not stopped:
        return None
    facts = min(stopped, key=lambda facts: facts.last_seen)
    step = "" if facts.last_step is None else f" after step {facts.last_step}"
    reason = ": " + facts.error.partition("\n")[0] if facts.error else ""
    return Finding(facts.status, f"the run was {facts.status}{step}{reason}")


def out_of_sight(state: RunState) -> Finding | None:
    """A run of which the end is not known."""
    if state.status == "running" and state.last_seen is not None:
        return Finding("last_seen", f"the run was running when {state.error}")
    if state.status == "unknown":
        return Finding("unknown", f"nothing says how the run ended: {state.error or 'no record'}")
    return None


def aftermath(state: RunState) -> Finding | None:
    if state.job_error is None:
        return None
    return Finding("job", f"its job: {state.job_error}")


def recovery(alerts: Sequence[Alert]) -> Finding | None:
    """An incident that training went on from."""
    past = next((alert for alert in alerts if alert.kind in ("non_finite", "stall")), None)
    if past is None:
        return None
    # `run.watch` raises it for weights, which never come back from a NaN.
    for_good = (past.name or "").startswith("weight_norm/")
    return Finding(past.kind, past.text + "; training went on" * (not for_good), past.rank)


def _lost_a_peer(facts: RankFacts, ranks: Sequence[RankFacts]) -> bool:
    failed = facts.status == "failed" and len(ranks) > 1
    if not failed or not _LOST_A_PEER.search(words := last_words(facts.error or "")):
        return False
    return "DataLoader" not in words and "HTTP" not in words


def current_readings(ranks: Sequence[RankFacts]) -> dict[int, Reading]:
    """Of the ranks that have not finished. The journal knows a dead rank's last step better."""
    readings = {}
    for facts in ranks:
        if (reading := facts.reading) is not None and facts.status != "finished":
            since = reading.time - (facts.last_step_time or 0.0)
            readings[facts.rank] = dataclasses.replace(
                reading,
                step=facts.last_step,
                idle=reading.idle if facts.last_step == reading.step else min(reading.idle, since),
                waiting=reading.waiting or _lost_a_peer(facts, ranks),
            )
    return readings
