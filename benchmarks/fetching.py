"""What reading from a bucket costs, counted at a real S3 server on loopback."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import burn_telemetry as bt
from benchmarks.measure import Result
from benchmarks.sweeps import command
from burn_telemetry._remote import heads
from burn_telemetry._remote.store import Store
from tests.remote.s3 import S3

RUNS, STEPS = 200, 100_000
CHECKPOINT = 2 << 30
_DOWNLOAD = """
import sys, burn_telemetry as bt
size = bt.load(sys.argv[1]).artifacts["checkpoint"].stat().st_size
print(size, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def run(root: Path, _: object = None) -> Iterator[Result]:
    if shutil.which("weed") is None:
        print("fetching needs SeaweedFS's `weed`", file=sys.stderr)
        return
    (root / "s3").mkdir()
    server = S3(root / "s3")
    others = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "FSSPEC_"))}
    try:
        with patch.dict(os.environ, others | server.env, clear=True):
            server.wait_until_ready()
            yield from comparing(root, server)
            yield downloading(root, server)
    finally:
        server.stop()


def comparing(root: Path, server: S3) -> Iterator[Result]:
    """One metric makes the shortest journal, and so the largest share."""
    url = server.new_url()
    with bt.Run(dir=root / "model", remote=url) as live:
        live.define("loss", goal="min")
        for step in range(STEPS):
            live.log({"loss": 1 / (step + 1)}, step)
    store = Store(url)
    copy_run(store, live.id, RUNS - 1)
    stored = sum(listed.size for listed in store.list().values())

    def compare() -> None:
        server.gate.reset()
        rows = json.loads(command("compare", url, "--json"))
        assert [(row["status"], row["steps"]) for row in rows] == [("finished", STEPS)] * RUNS

    work = f"`compare` of {RUNS} runs of {STEPS:,} steps in a bucket"
    compare()
    share, requests = server.gate.downloaded / stored, server.gate.requests.total()
    figure = f"{share:.2%} of {stored / 1e6:,.0f} MB, in {requests:,} requests"
    yield Result(f"{work}: bytes fetched, listing included", "under 2%", figure, share < 0.02)
    compare()
    kinds = server.gate.requests
    figure = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    yield Result(f"{work}, asked again: requests", "only LIST", figure, set(kinds) == {"LIST"})


def copy_run(store: Store, run: str, count: int) -> None:
    """Each copy has objects and an id of its own."""
    data = {key: store.read(key) or b"" for key in store.list(f"{run}/{heads.DATA}")}
    ((head_key, head),) = heads.read_heads(store, run).items()
    identity, head.index = head.files["journal/run.json"], None
    for name in (f"copy{number}" for number in range(count)):
        for key, content in data.items():
            store.write(key.replace(run, name), content)
        text = json.dumps(json.loads(identity.text or "") | {"id": name, "name": name})
        head.files["journal/run.json"] = identity._replace(text=text)
        store.write(head_key.replace(run, name), heads.head_bytes(head, {}))


def downloading(root: Path, server: S3) -> Result:
    url = server.new_url()
    with (root / "checkpoint").open("wb") as file:
        file.truncate(CHECKPOINT)
    with bt.Run(dir=root / "saver", remote=url) as live:
        live.log_artifact(root / "checkpoint", move=True)
    program = [sys.executable, "-c", _DOWNLOAD, f"{url}/{live.id}"]
    size, kilobytes = map(int, subprocess.check_output(program).split())
    assert size == CHECKPOINT
    work = f"peak memory of a process that fetches a checkpoint of {CHECKPOINT / 2**30:g} GiB"
    return Result(
        work, "under 200 MB", f"{kilobytes * 1024 / 1e6:.0f} MB", kilobytes * 1024 < 200e6
    )
