"""Seeded lives of a run whose restarts leave checkpoints in the bucket.

The model is a twin: an ordinary run that has all its files and no bucket, and gets the same calls.
The bucket must always hold what the twin had at some moment since the last whole upload.
"""

import contextlib
import os
import random
import shutil
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._journal import unfetched
from burn_telemetry._remote import heads, helper, service, tickets
from burn_telemetry._remote.place import Place, write_place
from burn_telemetry._remote.store import Store
from burn_telemetry._remote.uploading import Share, Upload
from burn_telemetry._remote.urls import Unreachable
from tests.remote.mirrored import fetched

SIZE = 70_000
KEEP = {"ckpt-*": 5, "dir-*": 3}


class Killed(BaseException):
    pass


def content_of(path):
    """Each file repeats a label, which stands for it."""
    if path.is_dir():
        return {each.name: content_of(each) for each in path.iterdir()}
    data = path.read_bytes()
    assert data == data[:10] * (SIZE // 10)
    return data[:10]


def state_of(folder):
    history = bt.load(folder)
    assert history.problems == []
    return {name: content_of(path) for name, path in history.artifacts.items()}


def files_of(folder):
    root = Path(folder, "artifacts")
    return {path.relative_to(root) for path in root.rglob("*") if not path.is_dir()}


class Life:
    def __init__(self, url, seed, monkeypatch):
        self.url, self.dice, self.patch = url, random.Random(seed), monkeypatch
        self.step = self.machines = self.unfetched = 0
        self.folders = self.new_folders()
        #: What the bucket may hold.
        self.allowed = [{}]
        # In this process, so that each call to the store can be counted and made to fail.
        monkeypatch.setattr(helper, "Helper", self.Helper)
        monkeypatch.setattr(service, "OUTAGE_AT_START", -1.0)
        monkeypatch.setattr("burn_telemetry._run.digests.Digester.submit", lambda _, task: task())

    class Helper:
        def __init__(self, url):
            self.call = lambda name, *given: getattr(service.Service(url, len), name)(*given)

        def close(self):
            pass

    @contextlib.contextmanager
    def failing(self, error, calls):
        """After that many calls, the store takes and gives nothing more."""
        left, call = iter(range(calls)), Store._call

        def failing_call(*arguments, **options):
            if next(left, None) is None:
                raise error
            return call(*arguments, **options)

        with self.patch.context() as patch:
            patch.setattr(Store, "_call", failing_call)
            yield

    def new_folders(self):
        return [Path(f"{name}{self.machines}/run").absolute() for name in ("machine", "twin")]

    def restore(self):
        starting = service.Service(self.url, len)
        found = starting.look("run", None)
        folder = self.folders[0] if found.exists else None
        if folder:
            starting.restore("run", folder)
        return starting, starting.claim("run", folder, {})

    def start(self):
        if self.step and self.dice.random() < 0.4:
            with contextlib.suppress(Killed), self.failing(Killed, self.dice.randrange(5, 40)):
                self.restore()
        starting, claim = self.restore()
        self.runs = list(map(self.open, self.folders))
        assert [run.dir for run in self.runs] == self.folders
        place, attempt = Place(self.url, "run", claim), self.runs[0]._session.artifacts.author[1]
        write_place(self.folders[0], *place)
        self.upload = Upload(Store(self.url), Share(place, self.folders[0], 0, attempt, ""))
        self.upload.obsolete |= starting._leftovers
        self.upload.round()
        self.unfetched += len(tickets.unfetched_in(self.folders[0]))
        self.compare()

    def open(self, folder):
        """From a folder of its own, or its id would lead to the other one."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with self.patch.context() as patch:
            patch.chdir(folder.parent)
            return bt.Run(dir=folder, id="run", keep_artifacts=KEEP)

    def compare(self):
        twin, history = state_of(self.folders[1]), bt.load(self.folders[0])
        assert (sorted(history.artifacts), history.problems) == (sorted(twin), [])
        self.allowed.append(twin)

    def names(self):
        return sorted(self.allowed[-1])

    def save(self, name=None):
        self.step += 1
        series = [f"ckpt-{self.step}", f"dir-{self.step}", f"kept-{self.step}", "last"]
        name = name or self.dice.choice(series)
        is_folder = name.startswith("dir") != (self.dice.random() < 0.1)
        for run in self.runs:
            run.log({"loss": 1.0}, self.step)
            for part in ("new/a", "new/b") if is_folder else ("new",):
                Path(part).parent.mkdir(exist_ok=True)
                Path(part).write_bytes(b"%5d%5s" % (self.step, part.encode()) * (SIZE // 10))
            run.log_artifact("new", name, overwrite=True, move=True)

    def save_again(self):
        far = [n for n in self.names() if unfetched.below(self.folders[0] / "artifacts" / n)]
        self.save(self.dice.choice(far * 4 + self.names() or ["last"]))

    def alias(self):
        names = [name for name in self.names() if not name.startswith(("best", "top"))]
        if names:
            name, alias = self.dice.choice(names), self.dice.choice(["best", "top1", "top2"])
            for run in self.runs:
                with contextlib.suppress(ValueError):  # the alias holds those files itself
                    run.alias(name, alias, overwrite=True)

    def ask(self):
        for name in self.dice.sample(self.names(), min(1, len(self.names()))):
            artifacts = bt.load(self.folders[0]).artifacts
            outage = self.failing(Unreachable("down"), self.dice.randrange(2))
            with contextlib.suppress(bt.TelemetryError), outage:
                assert content_of(artifacts.get(name)) == self.allowed[-1][name]
            if self.dice.random() < 0.7:
                assert content_of(artifacts[name]) == self.allowed[-1][name]

    def send(self):
        assert self.upload.upload_artifacts(settled=self.dice.random() < 0.5)
        self.upload.round()

    def send_and_check(self):
        self.send()
        self.allowed = self.allowed[-1:]
        assert files_of(self.check_bucket()) == files_of(self.folders[1])

    def check_bucket(self):
        folder = fetched(self.url, "run")
        assert state_of(folder) in self.allowed
        return folder

    def restart(self):
        if self.dice.random() < 0.7:
            self.send()
        else:
            with contextlib.suppress(Killed), self.failing(Killed, self.dice.randrange(15)):
                self.send()
        for run in self.runs:  # which the upload does not hear of
            run.close("preempted")
        whole = self.check_bucket()
        if self.dice.random() < 0.65:
            shutil.rmtree(self.folders[0].parent)
            self.machines += 1
            self.folders = self.new_folders()
            os.renames(whole, self.folders[1])
            for beat in self.folders[1].glob("journal/*.alive"):
                beat.unlink()
            self.allowed = []
        self.start()


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.matrix) for seed in range(2, 40))]
)
def test_no_needed_checkpoint_leaves_the_bucket(url, seed, monkeypatch):
    # The writers of all starts are this process, which would read as still alive.
    monkeypatch.setattr("burn_telemetry._remote.scanning.heartbeat_text", lambda _: None)
    life = Life(url, seed, monkeypatch)
    life.start()
    steps = [life.save] * 4 + [life.save_again] * 3 + [life.alias] * 2
    steps += [life.ask, life.send_and_check]
    for start in range(6):
        for step in life.dice.choices(steps, k=7) if start else [life.save] * 10:
            step()
            life.compare()
        if not start:
            life.send_and_check()
        life.restart()
    life.send_and_check()
    for run in life.runs:
        run.close()
    assert main(["verify", str(life.folders[0])]) == 0
    assert state_of(life.folders[0]) == life.allowed[-1]
    store = Store(url)
    needed = heads.objects_of(heads.merged(heads.read_heads(store, "run").values()))
    stored = {key.rpartition("/")[2] for key in store.list("run/mirror/data")}
    assert {name for name in stored if "-a" in name[8:]} <= needed, "removed ones take no room"
    assert life.unfetched or not life.machines
