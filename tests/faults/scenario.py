"""A job that uses everything: two ranks, two kinds of child, a restart, and `sync`.

The processes are forked from one that has the imports and no run, which makes a pass cheap. So is
the spawned child, in the passes that are not about its own operations.
"""

import json
import os
import pickle
import signal
import sys
import traceback
from multiprocessing import Pipe, get_context
from pathlib import Path

import numpy as np

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._run import other_ranks

#: The steps of each attempt. The second redoes one.
STEPS = (range(4), range(3, 6))
#: The attempts, and then `sync`.
STAGES = range(len(STEPS) + 1)
_PATIENCE = 100


def stage_of(process):
    return STAGES[-1] if process == "sync" else int(process.partition("-")[2] or 0)


class Scenario:
    """`folder` gets the runs in `root`, and beside them what each process did and said."""

    def __init__(self, folder, injector, endpoint):
        self.folder, self.root = folder, folder / "root"
        self._injector, self._endpoint = injector, endpoint
        self._notes = {}
        self._spawns = bool(injector and injector.watches("spawned"))

    def play(self, stages):
        for stage in stages:
            if stage < len(STEPS):
                self._attempt(stage)
            else:
                os.waitpid(self.start("sync", self.sync), 0)

    def start(self, name, function, *arguments):
        if pid := os.fork():
            return pid
        try:
            self.act(name, function, *arguments)
        finally:
            os._exit(0)

    def act(self, name, function, *arguments):
        """Makes this process the one called `name`."""
        signal.alarm(_PATIENCE)
        self._notes = {"points": [], "artifacts": {}, "done": False}
        self._store_notes(name)
        said = os.open(self.folder / f"{name}.said", os.O_WRONLY | os.O_CREAT)
        for stream in (1, 2):
            os.dup2(said, stream)
        # The SDK is imported but has no threads yet, so it needs no process of its own.
        bt.Rerun.needs_own_process = False
        if injector := self._injector:
            injector.install(name)
            # However busy the machine is, only a lasting fault makes anything run out of time.
            patience = property(lambda _: 0.1 if injector.is_lasting else 30, lambda *_: None)
            Dispatcher._patience, other_ranks._TIMEOUT = patience, 0.05
        try:
            function(*arguments)
        except BaseException as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [f for f in frames if "/burn_telemetry/" in f.filename] or frames
            calls = " > ".join(f"{Path(f.filename).stem}.{f.name}" for f in ours)
            self._notes["raised"] = f"{type(error).__name__} from {calls}"
        self._notes.update(done=True, operations=list(injector.operations if injector else []))
        self._store_notes(name)
        sys.stdout.flush()

    def sync(self):
        self._notes["code"] = main(["sync", str(self.root), "--trust", "--timeout=30"])

    def _attempt(self, attempt):
        ours, theirs = Pipe()
        trainer = self.start(f"rank0-{attempt}", self._train, attempt, theirs)
        theirs.close()
        try:
            handle = ours.recv_bytes()
        except EOFError:
            handle = None
        if handle:
            os.waitpid(self.start(f"rank1-{attempt}", self._other_rank, attempt), 0)
            if not attempt and not self._spawns:
                os.waitpid(self.start("spawned", self._spawned, handle), 0)
            ours.send_bytes(b"go on")
        os.waitpid(trainer, 0)

    def _store_notes(self, name):
        (self.folder / f"{name}.json").write_text(json.dumps(self._notes))

    def _open(self, rank, attempt):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
        os.environ.update(TORCHELASTIC_RUN_ID="job", TORCHELASTIC_RESTART_COUNT=str(attempt))
        destinations = [bt.Jsonl(ranks="all"), bt.TensorBoard(), bt.Rerun()]
        destinations.append(bt.OTel(endpoint=self._endpoint))
        try:
            run = bt.Run(destinations, self.root / "run", "job", {"lr": 1}, close_timeout=30)
        except bt.TelemetryError as error:
            self._notes["refused"] = str(error)  # before training, so nothing is accepted
            return None
        self._notes.update(id=run.id, rank=rank)
        return run

    def _log(self, run, step, **values):
        run.log(values, step)
        self._notes["points"] += [[name, step, fingerprint(v)] for name, v in values.items()]

    def _train(self, attempt, director):
        if (run := self._open(0, attempt)) is None:
            return
        run.log_params({"attempt": attempt})
        first, *steps = STEPS[attempt]
        self._log(run, first, loss=100.0 * attempt + first + 0.5)
        pixels = np.random.default_rng(attempt).integers(0, 256, (32, 32, 3), np.uint8)
        self._log(run, 10 + attempt, image=bt.Image(pixels), text=f"attempt {attempt}")
        self._log(run, 10 + attempt, spread=bt.Histogram(np.arange(999.0 + attempt)))
        (weights := self.folder / "last.pt").write_text(f"weights {attempt}")
        run.log_artifact(weights, overwrite=True)
        run.alias("last.pt", "best")
        self._notes["artifacts"] = dict.fromkeys(("last.pt", "best"), f"weights {attempt}")
        run.flush()
        if not attempt:
            os.waitpid(self.start("forked", self._child, run, 1), 0)
        director.send_bytes(handle := pickle.dumps(run))
        director.recv_bytes()
        if not attempt and self._spawns:
            arguments = ("spawned", self._spawned, handle)
            (child := get_context("spawn").Process(target=self.act, args=arguments)).start()
            child.join()
            assert child.exitcode == 0
        for step in steps:
            self._log(run, step, loss=100.0 * attempt + step + 0.5)
        run.close("finished" if attempt else "preempted")

    def _other_rank(self, attempt):
        if run := self._open(1, attempt):
            self._log(run, attempt, load=2000.5 + attempt)
            run.close("finished" if attempt else "preempted")

    def _spawned(self, handle):
        self._child(pickle.loads(handle), 2)

    def _child(self, run, number):
        self._notes.update(id=run.id, rank=0)
        for step in range(2):
            self._log(run, step, **{f"child{number}": 1000.5 * number + step})
        pixels = np.random.default_rng(9 + number).integers(0, 256, (32, 32, 3), np.uint8)
        self._log(run, 1, **{f"view{number}": bt.Image(pixels)})


def fingerprint(value):
    """What a value and its stored form have in common."""
    if isinstance(value, bt.Image):
        return int(value.data.sum())
    if isinstance(value, bt.Histogram):
        return int(sum(value.counts)) if value.values is None else len(value.values)
    return value
