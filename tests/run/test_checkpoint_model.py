"""Random lives of a run, checked against a model of which checkpoints must be there.

Each attempt and each `clean` is a real process, which may be killed before any of its file
operations. A power cut also takes back what has not been synced.
"""

import json
import os
import random
import threading
import traceback
from collections import Counter
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._read.facts import concerns_an_artifact
from tests.run.saving import damage, open_ranks

KILLED = 9
OPERATIONS = ("replace", "rename", "unlink", "rmdir", "link", "symlink", "fsync", "mkdir")
#: For each rank, the names of a checkpoint's parts. One that ends in "/" is a folder of two files.
LAYOUTS = [
    [["ck/{step}.pt"]],
    [["ck/{step}/"]],
    [["ck/{step}/model.pt", "ck/{step}/optimizer.pt"]],
    [["ck/last.pt"]],
    [["ck/last/"]],
    [["ck/{step}/rank0.pt", "ck/{step}/meta.json"], ["ck/{step}/rank1.pt"]],
    [["ck/{step}.pt"], ["ck/{step}.pt"]],
]


def in_a_process(work, kill_at=None, power_cut=False):
    """Returns whether it was killed."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, KILLED), Path("error").read_text()
        return code == KILLED
    try:
        if kill_at is not None:
            arm(kill_at, power_cut)
        work()
        os._exit(0)
    except BaseException:
        Path("error").write_text(traceback.format_exc())
    finally:
        os._exit(1)


def arm(kill_at, power_cut):
    def files():
        places = (Path("run/artifacts"), Path("run/journal/artifacts"))
        return [p for top in places for p in top.rglob("*") if p.is_file() and not p.is_symlink()]

    synced, left = {file.stat().st_ino: file.stat().st_size for file in files()}, [kill_at]

    def counted(name, real):
        def operation(*args, **options):
            if threading.current_thread() is threading.main_thread() and Path("armed").exists():
                left[0] -= 1
                if left[0] < 0:
                    for file in files() if power_cut else ():
                        os.truncate(
                            file, min(file.stat().st_size, synced.get(file.stat().st_ino, 0))
                        )
                    os._exit(KILLED)
            if name == "fsync":
                synced[os.fstat(args[0]).st_ino] = os.fstat(args[0]).st_size
            return real(*args, **options)

        return operation

    for name in OPERATIONS:
        setattr(os, name, counted(name, getattr(os, name)))


def tell(*event):
    with open("events", "a") as file:
        file.write(json.dumps(event) + "\n")


class Life:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.layout = LAYOUTS[seed % len(LAYOUTS)]
        self.keep = self.random.choice([1, 2, 3])
        self.overwrites = "last" in self.layout[0][0]
        self.parts = sum(1 + name.endswith("/") for names in self.layout for name in names)
        #: The checkpoints on the training's present path, as (token, step), oldest first.
        self.path = []
        #: One of these must be whole, and each alias must name one of its own.
        self.needed, self.aliases = set(), {}
        self.cut, self.attempts = set(), 0

    def attempt(self, *, may_die):
        self.attempts += 1
        kill_at = self.random.randrange(150) if may_die else None
        seed, power_cut = self.random.random(), self.random.random() < 0.5
        Path("events").write_text("")
        Path("armed").unlink(missing_ok=True)
        killed = in_a_process(lambda: self.train(random.Random(seed), may_die), kill_at, power_cut)
        for kind, *facts in map(json.loads, Path("events").read_text().splitlines()):
            getattr(self, f"on_{kind}")(*facts)
        return killed

    def train(self, random, varies):
        runs = open_ranks(len(self.layout), self.attempts, keep_artifacts={"ck/*": self.keep})
        Path("armed").touch()
        path = list(self.path)
        if random.random() < 0.5 and path:
            runs[0].rewind(path[-1][1] + 1)
        for number in range(4):
            token, step = f"{self.attempts}.{number}", (path[-1][1] if path else 0) + 10
            tell("saving", token)
            for rank in random.sample(range(len(runs)), len(runs)):
                runs[rank].log({"loss": 1.0}, step)
                for name in self.layout[rank]:
                    self.store(runs[rank], name.format(step=step), f"{token} {rank}", random)
            tell("saved", token, step)
            path.append((token, step))
            if varies and random.random() < 0.4:
                alias = random.choice(["best", "milestone"])
                tell("naming", alias, token)
                runs[0].alias(
                    self.layout[0][0].format(step=step).rstrip("/"), alias, overwrite=True
                )
                tell("named", alias, token)
            can_go_back = min(self.keep, number + 1) > 1 and not self.overwrites
            if varies and can_go_back and random.random() < 0.3 and path[-2][0] in self.whole():
                path.pop()
                for run in runs:
                    run.rewind(path[-1][1] + 1)
                tell("rewound")
        for run in reversed(runs):
            run.close("preempted")

    def store(self, run, name, text, random):
        source = Path(f"source-{random.random()}")
        if name.endswith("/"):
            source.mkdir()
        for file in (source / "a", source / "b") if name.endswith("/") else (source,):
            file.write_text(f"{text} {name} {file.name[0]}.")
        move = random.random() < 0.3
        run.log_artifact(source, name.rstrip("/"), overwrite=self.overwrites, move=move)

    def on_saving(self, token):
        self.needed |= {token} if self.needed else set()

    def on_saved(self, token, step):
        self.path.append((token, step))
        self.needed = {token}

    def on_rewound(self):
        self.path.pop()
        self.needed = {self.path[-1][0]}

    def on_naming(self, alias, token):
        self.aliases.get(alias, set()).add(token)

    def on_named(self, alias, token):
        self.aliases[alias] = {token}

    def clean(self, *, was_killed):
        Path("armed").touch()
        command = ["clean", "run", "--artifacts", "*", "--yes"]
        kill_at = self.random.choice([None, self.random.randrange(25)])
        in_a_process(lambda: main(command), kill_at, self.random.random() < 0.5)
        if was_killed and not self.needed & self.whole():  # nothing says that it will go on
            self.needed, self.path = set(), []

    def cut_the_newest(self):
        """As by a disk that only claims to have synced. A restart then takes the one before."""
        if len(self.path) < 2 or self.path[-2][0] not in self.whole():
            return
        token = self.path[-1][0]
        if token in set().union(*self.aliases.values()) or token not in self.whole():
            return
        file = next(f for path in self.listed().values() for f in files_of(path) if of(f) == token)
        os.truncate(file, len(token) + 1)
        self.cut.add(token)
        self.on_rewound()
        assert any("is cut short" in problem for problem in damage())

    def listed(self):
        return bt.load("run").artifacts

    def whole(self):
        texts = {file.read_text() for path in self.listed().values() for file in files_of(path)}
        counts = Counter(text.split()[0] for text in texts if text.endswith("."))
        return {token for token, count in counts.items() if count == self.parts}

    def check(self):
        listed = self.listed()
        assert not self.needed or self.needed & self.whole()
        for alias, tokens in self.aliases.items():
            files = files_of(listed[alias])
            assert len(files) == 1 + self.layout[0][0].endswith("/")
            assert all(file.read_text().endswith(".") and of(file) in tokens for file in files)
        still_cut = any(of(f) in self.cut for path in listed.values() for f in files_of(path))
        assert still_cut or not list(filter(concerns_an_artifact, damage()))
        assert Path("run/artifacts/ck/notes.txt").read_text() == "the user's"


def files_of(path):
    return sorted(path.iterdir()) if path.is_dir() else [path]


def of(file):
    return file.read_text().split()[0]


def live(seed):
    life = Life(seed)
    Path("run/artifacts/ck").mkdir(parents=True)
    Path("run/artifacts/ck/notes.txt").write_text("the user's")
    for _ in range(4):
        killed = life.attempt(may_die=True)
        life.check()
        chance = life.random.random()
        if chance < 0.25:
            life.clean(was_killed=killed)
        elif chance < 0.5 and not (killed and life.overwrites):  # its size may be in doubt
            life.cut_the_newest()
        life.check()
    life.attempt(may_die=False)
    life.check()
    latest = {token for token, _ in life.path[-(1 if life.overwrites else life.keep) :]}
    assert latest <= life.whole()
    # What is there besides has an alias, or is an earlier version that still counts.
    aliases = {"best", "milestone"}.intersection(life.listed())
    assert len(life.whole()) <= life.keep + len(aliases) + life.overwrites


@pytest.fixture(autouse=True, scope="module")
def _loaded_before_the_forks(tmp_path_factory):
    with bt.Run(dir=tmp_path_factory.mktemp("first")) as run:
        run.log_artifact(__file__)
    main(["clean", str(run.dir)])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * len(LAYOUTS)))
def test_what_a_restart_needs_and_what_aliases_name_is_always_whole(seed):
    live(seed)


@pytest.mark.matrix
@pytest.mark.parametrize("seed", range(100, 300))
def test_many_more_lives(seed):
    live(seed)
