"""Fails each file operation of one scenario in turn, and reports what was lost in silence.

Run it as `python -m tests.faults.harness`.
"""

import argparse
import contextlib
import gc
import importlib
import itertools
import json
import math
import os
import pkgutil
import random
import shutil
import signal
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import burn_telemetry as bt
from burn_telemetry._model.requirements import require_modules
from tests.faults.injection import ERRORS, Fault, Injector, Operation
from tests.faults.judge import findings
from tests.faults.scenario import Scenario

_IMPORTED_LATE = ("burn_telemetry._cli.", "burn_telemetry._delivery.")


class Harness:
    def __init__(self, folder, port):
        self._folder, self._port = folder, port
        # Here once, and not in each of the forks.
        for destination in (bt.TensorBoard(), bt.Rerun(), bt.OTel(endpoint=self._endpoint("warm"))):
            require_modules("the harness", destination.requires, load=True)
        with bt.Run([bt.Jsonl(), bt.TensorBoard()], folder / "other", close_timeout=120) as other:
            other.log({"loss": -1.0, "text": "not to be changed"})
        self._other = _contents(other.dir)
        for module in pkgutil.walk_packages(bt.__path__, "burn_telemetry."):
            if module.name.startswith(_IMPORTED_LATE):
                importlib.import_module(module.name)
        gc.freeze()

    def operations(self):
        """Those of a pass with no fault, which must find nothing."""
        folder = self._folder / "clean"
        self._try(folder, [])
        found = json.loads((folder / "verdict").read_text())["findings"]
        assert not found, "\n".join(found)
        notes = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
        return sorted(Operation(*each) for note in notes for each in note["operations"])

    def verdicts(self, groups, jobs, deadline):
        """For each group of faults, how many were reached and what they showed.

        A group that shows something is halved, until the fault is alone.
        """
        waiting, running, numbers = groups[::-1], {}, itertools.count()
        while waiting or running:
            while waiting and len(running) < jobs:
                folder, faults = self._folder / str(next(numbers)), waiting.pop()
                running[_fork(self._try, folder, faults, wait=False)] = folder, faults
            folder, faults = running.pop(os.wait()[0])
            verdict = json.loads((folder / "verdict").read_text())
            if verdict["findings"] and len(faults) > 1 and time.monotonic() < deadline:
                waiting += [faults[: len(faults) // 2], faults[len(faults) // 2 :]]
            else:
                yield faults, verdict["reached"], verdict["findings"], folder
            if not verdict["findings"] or len(faults) > 1:
                shutil.rmtree(folder)
            if time.monotonic() > deadline:
                waiting = []

    def _endpoint(self, name):
        return f"http://127.0.0.1:{self._port}/{name}"

    def _try(self, folder, faults):
        other = shutil.copytree(self._folder / "other", folder / "root/other")
        injector, endpoint = Injector(folder / "root", faults), self._endpoint(folder.name)
        Scenario(folder, injector, endpoint).play()
        lifted = Scenario(folder, None, endpoint)

        def sync():
            bt.Rerun.needs_own_process = False
            lifted.sync(30)

        def judge():
            try:
                found = list(findings(folder, any(fault.lasting for fault in faults)))
            except Exception as error:
                found = [f"the outcome cannot be read: {error!r}"]
            found += ["another run has changed"] * (_contents(other) != self._other)
            verdict = {"reached": injector.reached, "findings": found}
            (folder / "verdict").write_text(json.dumps(verdict))

        os.waitpid(lifted.start("last sync", sync), 0)
        os.waitpid(lifted.start("judge", judge), 0)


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
    parser.add_argument("--skip", type=int, default=0, help="leave out the first so many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="", help="only faults whose description holds this")
    parser.add_argument(
        "--together", type=int, default=1, help="a quicker sieve: so many passing faults in a pass"
    )
    parser.add_argument("--jobs", type=int, default=2 * os.cpu_count())
    parser.add_argument("--seconds", type=float, default=math.inf, help="start none after this")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    folder = Path(tempfile.mkdtemp(prefix="faults-")).resolve()
    os.chdir(folder)
    with _receiver(folder) as port:
        harness = Harness(folder, port)
        operations = harness.operations()
        faults = [f for f in faults_of(operations, args.each, args.seed) if args.match in str(f)]
        random.Random(args.seed).shuffle(faults)
        print(f"{len(operations)} file operations, {len(faults)} faults", flush=True)
        chosen = faults[args.skip :][: args.sample]
        passing = [fault for fault in chosen if not fault.lasting]
        groups = [passing[i : i + args.together] for i in range(0, len(passing), args.together)]
        groups += [[fault] for fault in chosen if fault.lasting]
        tried = missed = failed = 0
        for group, reached, found, kept in harness.verdicts(groups, args.jobs, deadline):
            tried, missed = tried + reached, missed + len(group) - reached
            if found:
                failed += 1
                print(
                    f"FOUND {'; '.join(map(str, group))} (see {kept})",
                    *found,
                    sep="\n    ",
                    flush=True,
                )
    # Threads make some operations, such as a worker's looking for news, a matter of timing.
    print(f"{tried} faults tried, {missed} more were not reached; {failed} showed something")
    if not failed:
        shutil.rmtree(folder)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
