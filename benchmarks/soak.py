"""Kills runs at random, runs a long sweep in one process, and fails each file operation in turn."""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import burn_telemetry as bt
from benchmarks.measure import print_table
from examples.digits.receiver import Receiver
from tests.readers import jsonl, rerun, tensorboard, wandb

KILLS, SYNC_KILLS, JOBS, WANDB_JOBS = 200, 10, 500, 50
LOGGING_SECONDS = 1.5
READERS = {"jsonl": jsonl, "tensorboard": tensorboard, "rerun": rerun, "wandb": wandb}

# It counts each call in a shared page once `log` has returned, which a kill cannot take back.
VICTIM = f"""
import mmap, sys, time
import burn_telemetry as bt

# A first run pays for the imports, so that the kills fall on the run that counts.
bt.Run([bt.Jsonl(), bt.TensorBoard(), bt.Rerun()], dir=f"warm/{{sys.argv[1]}}").close()
destinations = [bt.Jsonl(), bt.TensorBoard(flush_interval=0.02), bt.Rerun()]
destinations += [bt.Wandb(mode="offline")] * (sys.argv[2] == "True")
with open("acknowledged", "r+b") as file:
    page = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
print(flush=True)
end = time.monotonic() + {LOGGING_SECONDS}
with bt.Run(destinations, dir=f"runs/{{sys.argv[1]}}") as run:
    while time.monotonic() < end:
        for step in range(page[0], page[0] + 20):
            run.log({{"train/a": step / 4, "train/b": -step}}, step)
            page[0] = step + 1
        time.sleep(0.01)
"""

SWEEP = """
import json, hydra, psutil
import burn_telemetry as bt

@hydra.main(version_base=None)
def main(cfg):
    me = psutil.Process()
    held = {"threads": me.num_threads(), "files": me.num_fds(), "children": len(me.children())}
    with open("held", "a") as file:
        print(json.dumps(held), file=file)
    run = bt.start(cfg)
    for step in range(10):
        run.log({"train/a": step / 4, "train/b": -step})

main()
"""


def kill_one(root: Path, folder: Path, chance: random.Random, with_wandb: bool) -> int | None:
    """The number of acknowledged calls, or None if the program ended before the kill."""
    (root / "acknowledged").write_bytes(bytes(8))
    command = [sys.executable, "-c", VICTIM, folder.name, str(with_wandb)]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) as victim:
        victim.stdout.readline()
        # Opening and closing are short, and so get more than their share of the kills.
        windows = [(0, 0.1), (0, LOGGING_SECONDS), (LOGGING_SECONDS, LOGGING_SECONDS + 0.05)]
        time.sleep(chance.uniform(*chance.choices(windows, (1, 6, 2))[0]))
        victim.kill()
    assert victim.returncode in (0, -9), victim.returncode
    count = int.from_bytes((root / "acknowledged").read_bytes(), sys.byteorder)
    return count if victim.returncode else None


def faults(points: dict[str, list[tuple[int, float]]], calls: int) -> Counter[str]:
    found = Counter((name, *point) for name, series in points.items() for point in series)
    due = {p for n in range(calls) for p in (("train/a", n, n / 4), ("train/b", n, -n))}
    return Counter(
        points=len(due),
        lost=len(due - set(found)),
        doubled=found.total() - len(found),
        unexpected=len(set(found) - due),
    )


def audit(folder: Path, acknowledged: int, builder: dict[str, Counter[str]]) -> None:
    history = bt.load(folder)
    every = {name: history.series(name) for name in history.names}
    points = {name: list(zip(s.step, s.value, strict=True)) for name, s in every.items()}
    # The call that the kill interrupted may have been stored too.
    calls = acknowledged + (len(points.get("train/a", ())) > acknowledged)
    builder["journal"].update(faults(points, calls), runs=1)
    for key, reader in READERS.items():
        if (folder / f"journal/cursors/{key}.r0.json").exists():
            held = reader.read(folder)
            builder[key].update(faults(held.points, calls), runs=1)
            builder[key]["wrong status"] += held.status != history.status
        else:
            assert key == "wandb" or not calls, f"{folder} has forgotten {key}"


def kills(root: Path) -> bool:
    chance, acknowledged = random.Random(0), {}
    number = 0
    while len(acknowledged) < KILLS:
        folder = root / f"runs/{(number := number + 1):03}"
        count = kill_one(root, folder, chance, with_wandb=number % 5 == 0)
        if count is not None:
            acknowledged[folder] = count
            print(f"kill {len(acknowledged)} of {KILLS}", file=sys.stderr)
    sync = [sys.executable, "-m", "burn_telemetry", "sync", str(root / "runs")]
    for _ in range(SYNC_KILLS):
        with subprocess.Popen(sync, stdout=sys.stderr) as victim:
            time.sleep(chance.uniform(1.5, 4))
            victim.kill()
    for _ in range(2):
        subprocess.run(sync, stdout=sys.stderr, check=True)

    builder: dict[str, Counter[str]] = {key: Counter() for key in ("journal", *READERS)}
    for folder, count in acknowledged.items():
        if count or (folder / "journal/run.json").exists():
            audit(folder, count, builder)
    bad = ("lost", "doubled", "unexpected", "wrong status")
    columns = ("runs", "points", *bad)
    rows = [(key, *(f"{counts[name]:,}" for name in columns)) for key, counts in builder.items()]
    print_table((f"after {KILLS} kills and `sync`", *columns), rows)
    return not any(counts[name] for counts in builder.values() for name in bad)


def sweep(root: Path, logger: str, jobs: int, *overrides: str) -> bool:
    root.mkdir()
    (root / "sweep.py").write_text(SWEEP)
    command = [sys.executable, "sweep.py", "-m", f"+seed=range({jobs})", f"+logger={logger}"]
    subprocess.run([*command, *overrides], cwd=root, stdout=sys.stderr, check=True)
    runs = bt.load_sweep(root / "multirun").runs
    assert [(run.status, len(run.series("train/a"))) for run in runs] == [("finished", 10)] * jobs
    held = [json.loads(line) for line in (root / "held").read_text().splitlines()]
    # The first job starts the SDKs' own threads, and those of a closed run may take a moment to go.
    early, late = (
        {name: min(counts[name] for counts in window) for name in held[0]}
        for window in (held[1:11], held[-10:])
    )
    rows = [(name, early[name], late[name]) for name in early]
    print_table((f"{jobs} jobs with `{logger}`", "first jobs", "last jobs"), rows)
    return all(late[name] <= early[name] for name in early)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Receiver(Path(name, "otlp")) as receiver:
        root, endpoint = Path(name), f"logger.otel.endpoint={receiver.http_endpoint}"
        passed = [
            kills(root),
            sweep(root / "sweep", "console+memory+jsonl+tensorboard+rerun+otel", JOBS, endpoint),
            sweep(root / "wandb", "wandb", WANDB_JOBS),
            subprocess.run([sys.executable, "-m", "tests.faults.harness"]).returncode == 0,
        ]
    if not all(passed):
        sys.exit("the soak found a loss or a leak")


if __name__ == "__main__":
    main()
