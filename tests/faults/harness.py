"""Fails each file operation of one scenario in turn, and reports what was lost in silence.

Run it as `python -m tests.faults.harness`.
"""

import argparse
import contextlib
import gc
import importlib
import io
import json
import math
import os
import pkgutil
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

import burn_telemetry as bt
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._process import provenance
from tests.faults.injection import ERRORS, Fault, Injector, Operation
from tests.faults.judge import findings
from tests.faults.scenario import STAGES, Scenario, stage_of
from tests.readers import memory, tensorboard

_IMPORTED_LATE = ("burn_telemetry._cli.", "burn_telemetry._delivery.", "burn_telemetry._read.")
# Threads make some operations, such as a worker's looking for news, a matter of timing.
_TRIES_TO_REACH = 3
# Seconds for which the outcome of a stage without faults is used again.
_KEPT_FOR = 600


class Harness:
    """A pass starts at the stage of its fault, from a copy of what the earlier stages leave."""

    def __init__(self, folder, port):
        self._folder, self._port = folder, port
        with contextlib.redirect_stderr(io.StringIO()):  # notices of values that are left out
            self._load_what_the_forks_need()
        with bt.Run([bt.Jsonl(), bt.TensorBoard()], folder / "other", close_timeout=120) as other:
            other.log({"loss": -1.0, "text": "not to be changed"})
        self._other = _contents(other.dir)
        gc.freeze()

    def operations(self):
        """Those of a pass with no fault, which must find nothing."""
        folder = self._folder / "clean"
        _fork(self._try, folder, None)
        found = _verdict(folder)["findings"]
        assert not found, "\n".join(found)
        notes = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
        return sorted(Operation(*each) for note in notes for each in note["operations"])

    def verdicts(self, faults, jobs, deadline):
        """Each fault, whether it was reached, what it showed, and where that is kept."""
        waiting, running, tries = deque(faults), {}, Counter()
        free = [self._folder / f"job{number}" for number in range(jobs)]
        while running or (waiting and time.monotonic() < deadline):
            while waiting and free and time.monotonic() < deadline:
                task = free.pop(), waiting.popleft()
                running[_fork(self._try, *task, wait=False)] = task
            folder, fault = running.pop(os.wait()[0])
            verdict, kept = _verdict(folder), None
            if verdict["findings"]:
                kept = folder.rename(tempfile.mkdtemp(prefix="found-", dir=self._folder))
            free.append(folder)
            tries[fault] += 1
            if verdict["reached"] or kept or tries[fault] == _TRIES_TO_REACH:
                yield fault, verdict["reached"], verdict["findings"], kept
            else:
                waiting.append(fault)

    def _load_what_the_forks_need(self):
        """Rerun is only imported, as its threads would not survive a fork."""
        (folder := self._folder / "warm").mkdir()
        otel = bt.OTel(endpoint=self._endpoint(folder))
        for destination in (bt.TensorBoard(), bt.Rerun(), otel):
            require_modules("the harness", destination.requires, load=True)
        importlib.import_module("burn_telemetry._destinations.rerun.viewer")
        for module in pkgutil.walk_packages(bt.__path__, "burn_telemetry."):
            if module.name.startswith(_IMPORTED_LATE):
                importlib.import_module(module.name)
        # The list of packages and Rerun's layout each take a tenth of a pass, and no file of a run.
        provenance._packages = dict
        sys.modules["burn_telemetry._destinations.rerun.layout"].blueprint = lambda *_: None
        for _ in range(2):
            options = {"close_timeout": 120, "resume": "always"}
            with bt.Run([bt.Jsonl(), bt.TensorBoard(), otel], folder / "run", **options) as run:
                image, spread = bt.Image(np.zeros((32, 32, 3))), bt.Histogram(np.arange(999.0))
                run.log({"loss": 1.0, "text": "a", "image": image, "spread": spread}, 0)
                run.log_artifact(__file__, overwrite=True)
        memory.read(bt.load(run.dir))
        tensorboard.read(run.dir)

    def _endpoint(self, folder):
        return f"http://127.0.0.1:{self._port}/{folder.name}"

    def _prepare(self, folder, stage):
        shutil.rmtree(folder, ignore_errors=True)
        saved = folder.with_suffix(f".{stage}")
        if not stage:
            shutil.copytree(self._folder / "other", folder / "root/other")
        elif saved.exists() and time.time() - saved.stat().st_ctime < _KEPT_FOR:
            shutil.copytree(saved, folder, symlinks=True)
        else:
            self._prepare(folder, stage - 1)
            Scenario(folder, None, self._endpoint(folder)).play([stage - 1])
            shutil.rmtree(saved, ignore_errors=True)
            shutil.copytree(folder, saved, symlinks=True)

    def _try(self, folder, fault):
        stage = stage_of(fault.operation.process) if fault else 0
        self._prepare(folder, stage)
        injector, endpoint = Injector(folder / "root", fault), self._endpoint(folder)
        Scenario(folder, injector, endpoint).play(STAGES[stage:])
        lifted = Scenario(folder, None, endpoint)
        lifted.act("last sync", lifted.sync)
        try:
            found = list(findings(folder, bool(fault and fault.lasting)))
        except Exception as error:
            found = [f"the outcome cannot be read: {error!r}"]
        found += ["another run has changed"] * (_contents(folder / "root/other") != self._other)
        verdict = {"reached": injector.reached, "findings": found}
        (folder / "verdict").write_text(json.dumps(verdict))


def _verdict(folder):
    if not (path := folder / "verdict").exists():
        return {"reached": True, "findings": ["the last sync, or reading the run, hung or died"]}
    return json.loads(path.read_text())


def faults_of(operations, each, seed):
    """Every fault; or one passing and one lasting for each operation, or place in the code."""
    choose = random.Random(seed).choice
    if each == "place":
        places = {}
        for operation in operations:
            places.setdefault((operation.kind, operation.file, operation.code), []).append(
                operation
            )
        operations = [choose(group) for group in places.values()]
    return [
        Fault(operation, error, lasting)
        for operation in operations
        for lasting in (False, True)
        for error in (
            ERRORS[operation.kind] if each == "fault" else [choose(ERRORS[operation.kind])]
        )
    ]


@contextlib.contextmanager
def _receiver(folder):
    """An OTLP receiver, which puts each request for metrics in the folder that its path names."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self):
            with contextlib.suppress(ConnectionError):  # the sender has ended
                super().handle()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path.endswith("/v1/metrics"):
                (folder / self.path.split("/")[1] / f"{os.urandom(8).hex()}.otlp").write_bytes(body)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        pid = _fork(server.serve_forever, wait=False)
        try:
            yield server.server_port
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _fork(function, *arguments, wait=True):
    sys.stdout.flush()
    if pid := os.fork():
        return os.waitpid(pid, 0)[0] if wait else pid
    try:
        function(*arguments)
    finally:
        os._exit(0)


def _contents(folder):
    """Without the mark of a sync that the fault kept from removing it."""
    files = (path for path in folder.rglob("*") if path.is_file() and "sync-" not in path.name)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", choices=("fault", "operation", "place"), default="fault")
    parser.add_argument("--sample", type=int, help="try only this many, chosen by --seed")
    parser.add_argument("--ledger", type=Path, help="lists the faults done, to go on from there")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="", help="a pattern to find in a fault's description")
    parser.add_argument("--jobs", type=int, default=2 * os.cpu_count())
    parser.add_argument("--seconds", type=float, default=math.inf, help="start none after this")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    folder = Path(tempfile.mkdtemp(prefix="faults-")).resolve()
    args.ledger = args.ledger and args.ledger.resolve()
    os.chdir(folder)
    with contextlib.ExitStack() as stack:
        harness = Harness(folder, stack.enter_context(_receiver(folder)))
        operations = harness.operations()
        faults = [
            f for f in faults_of(operations, args.each, args.seed) if re.search(args.match, str(f))
        ]
        random.Random(args.seed).shuffle(faults)
        print(f"{len(operations)} file operations, {len(faults)} faults", flush=True)
        ledger = stack.enter_context(open(args.ledger or folder / "ledger", "a+", buffering=1))
        ledger.seek(0)
        done = set(ledger.read().splitlines())
        chosen = [fault for fault in faults if str(fault) not in done][: args.sample]
        tried = missed = failed = 0
        for fault, reached, found, kept in harness.verdicts(chosen, args.jobs, deadline):
            tried, missed, failed = tried + reached, missed + (not reached), failed + bool(found)
            if found:
                print(f"FOUND {fault} (see {kept})", *found, sep="\n    ", flush=True)
            elif reached:
                print(fault, file=ledger)
    print(f"{tried} faults tried, {missed} more were not reached; {failed} showed something")
    if not failed:
        shutil.rmtree(folder)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
