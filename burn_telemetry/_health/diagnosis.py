"""What happened to a run, where and when, as plain data for `why`, `watch` and the report."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from burn_telemetry._health import findings, stacks
from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.findings import Finding
from burn_telemetry._health.rank_facts import RankFacts, gather
from burn_telemetry._health.slowness import phases, slowness
from burn_telemetry._model.alerts import distinct
from burn_telemetry._model.records import Alert
from burn_telemetry._read.state import RunState

_RECEIVED = re.compile(r"received (SIG\w+)")


@dataclass(frozen=True)
class RankReport:
    rank: int
    host: str | None
    #: A run's status, or `missing` for a rank that never opened the run.
    status: str
    signal: str | None
    error: str | None
    last_step: int | None
    last_step_time: float | None
    seconds_per_step: float | None
    #: Seconds for a step in each span.
    phases: dict[str, float]
    #: The last reading, in bytes.
    memory: int | None
    #: The last lines of `logging`, then those of stdout and stderr if they were captured.
    output: str
    stack: str


@dataclass(frozen=True)
class Diagnosis:
    """Of a run's latest attempt. `kind`, `cause`, `rank` and `host` are None if all is well."""

    name: str
    status: str
    kind: str | None
    cause: str | None
    rank: int | None
    host: str | None
    evidence: list[str]
    alerts: list[Alert]
    ranks: list[RankReport]


def diagnose(state: RunState) -> Diagnosis:
    """Reads the latest journal of every rank whole."""
    ranks = gather(state)
    alerts = _alerts(state, ranks)
    found = _findings(state, ranks, alerts)
    first = found[0] if found else None
    rank = first.rank if first else None
    return Diagnosis(
        name=state.info.name,
        status=state.status,
        kind=first.kind if first else None,
        cause=first.text if first else None,
        rank=rank,
        host=next((facts.host for facts in ranks if facts.rank == rank), None),
        evidence=[*(first.evidence if first else ()), *(f"also: {f.text}" for f in found[1:])],
        alerts=alerts,
        ranks=[_report(facts, ranks) for facts in ranks],
    )


def _findings(
    state: RunState, ranks: Sequence[RankFacts], alerts: Sequence[Alert]
) -> list[Finding]:
    """The first cause comes first."""
    ends = [findings.death(ranks, alerts), findings.failure(ranks, of_its_own=True)]
    faults = sorted(filter(None, ends), key=lambda finding: finding.time)
    # A black box is up to a second old, and a job raises no stall once it has seen a rank die.
    stalls = [alert.time for alert in alerts if alert.kind == "stall"]
    stall = findings.stall(ranks, max([faults[0].time, *stalls]) if faults else None)
    # Where a run has finished, the program has opened it on some ranks only.
    missing = None if state.status == "finished" else findings.missing(ranks)
    diverged = findings.non_finite(ranks, losses=True)
    if diverged and faults and diverged.time > faults[0].time:
        diverged = None
    trouble = [
        diverged,
        # It explains a stall or a lost connection, but not another rank's own crash.
        *([stall, *faults, missing] if faults else [missing, stall]),
        findings.failure(ranks, of_its_own=False),
        None if faults else findings.stop(ranks),  # then it is the launcher's doing
        findings.aftermath(state),
        findings.out_of_sight(state),
        None if diverged else findings.non_finite(ranks, losses=False),
    ]
    if not (stall or diverged or faults or trouble[-1]):
        trouble.append(findings.recovery(alerts))
    return list(filter(None, [*trouble, None if stall else slowness(ranks)]))


def _alerts(state: RunState, ranks: Sequence[RankFacts]) -> list[Alert]:
    began = min((facts.started for facts in ranks if facts.started), default=0.0)
    noted = [note for note in state.notes if isinstance(note, Alert) and note.time >= began]
    return distinct([*(alert for facts in ranks for alert in facts.alerts), *noted])


def _report(facts: RankFacts, ranks: Sequence[RankFacts]) -> RankReport:
    reading = facts.reading or Reading()
    received = _RECEIVED.match(facts.error or "")
    at_stall = reading.idle > reading.patience or facts.status == "finished"
    stack = reading.stacks if at_stall else reading.stack
    return RankReport(
        rank=facts.rank,
        host=facts.host,
        status=facts.status,
        signal=(facts.status == "killed" and reading.signal) or (received[1] if received else None),
        error=facts.error,
        last_step=facts.last_step,
        last_step_time=facts.last_step_time,
        seconds_per_step=facts.pace,
        phases=phases(facts, ranks),
        memory=reading.memory,
        output=_output(reading),
        stack=stacks.shorten(reading.dump) or stack,
    )


def _output(reading: Reading) -> str:
    """A message that a handler printed is shown once, in its place among the other output."""
    lines = reading.log.splitlines(keepends=True)
    unprinted = [line for line in lines if line.partition(": ")[2].strip() not in reading.output]
    return "".join(unprinted if reading.output else lines) + reading.output
