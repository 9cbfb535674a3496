"""The jobs that a sweep meant to run, stored in its folder."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.frames import FORMAT_VERSION
from burn_telemetry._journal.reader import MALFORMED

PLAN_FILE = "burn-telemetry-sweep.json"


class PlannedJob(NamedTuple):
    """`overrides` are all of the job's own, and `values` the swept ones. Neither holds secrets."""

    job: int
    name: str
    overrides: Sequence[str]
    values: Mapping[str, Any]


class SweepPlan(NamedTuple):
    """`id` is its runs' `sweep.id`. A sweeper that picks values as it goes may list no `jobs`."""

    id: str
    keys: Sequence[str]
    jobs: Sequence[PlannedJob]


def write_plan(sweep_dir: Path, plan: SweepPlan) -> None:
    sweep_dir.mkdir(parents=True, exist_ok=True)
    jobs = [job._asdict() for job in plan.jobs]
    write_json(sweep_dir / PLAN_FILE, {"format": FORMAT_VERSION, **plan._asdict(), "jobs": jobs})


def read_plan(sweep_dir: Path) -> SweepPlan | None:
    stored = read_json(sweep_dir / PLAN_FILE) or {}
    with contextlib.suppress(*MALFORMED):
        jobs = [
            PlannedJob(int(j["job"]), str(j["name"]), [*map(str, j["overrides"])], {**j["values"]})
            for j in stored["jobs"]
        ]
        return SweepPlan(str(stored["id"]), [*map(str, stored["keys"])], jobs)
    return None
