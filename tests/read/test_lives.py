"""Random lives of real jobs, against what happened to their weights.

Unlike `model.py`, this knows nothing of the rule. It knows which checkpoint each start loaded, and
so which scores are of the weights that a run ended with.
"""

import json
import math
import random
import subprocess
import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from tests.read.making import curve

STEPS = 30
JOB = f"""
import json, os, signal, sys, burn_telemetry as bt
plan = json.loads(sys.stdin.read())
signal.signal(signal.SIGTERM, lambda *_: None)
with bt.Run(dir="runs", config={{"lr": plan["lr"]}}) as run:
    print(run.dir, flush=True)
    run.expect(steps={STEPS})
    if plan["how"] == "rewind":
        run.rewind(plan["first"])
    for step, values in plan["calls"]:
        run.log(values, None if plan["how"] == "count" else step)
    if plan["signal"]:
        os.kill(os.getpid(), getattr(signal, plan["signal"]))
    if plan["status"] == "failed":
        raise MemoryError
"""


class Experiment:
    """One setting. `points` are of the weights that it has now, by name and step."""

    def __init__(self, lr):
        self.lr, self.dir, self.status = lr, None, None
        self.points = {"loss": {}, "acc": {}, "test": {}}
        self.logged = self.reached = 0

    @property
    def trained(self):
        return len(self.points["loss"])

    def go_back(self, step):
        for name, points in self.points.items():
            self.points[name] = {at: value for at, value in points.items() if at < step}


class Life:
    def __init__(self, seed):
        self.draw, self.code, self.experiments = random.Random(seed), 0, [Experiment(1)]

    def start(self, *, to_the_end):
        draw, last = self.draw, self.experiments[-1]
        if last.status == "finished" or (last.dir and draw.random() < 0.15):
            self.experiments.append(Experiment(last.lr + 1))
        now, fixed = self.experiments[-1], draw.random() < 0.4
        self.code += fixed
        how = draw.choice(["rewind", "steps", "steps", *["count"] * 3 * fixed])
        # Attached scores are at even steps, and one step alone is not a stretch.
        checkpoints = [s for s in range(1, now.trained + 1, 2) if s != now.reached - 1]
        first = 0 if how == "count" else draw.choice([0, *checkpoints])
        end = STEPS if to_the_end else min(first + draw.randint(4, 20), STEPS)
        ending = draw.choice([("failed", None), ("killed", "SIGKILL"), ("preempted", "SIGTERM")])
        if end >= STEPS - 1:
            end, ending = STEPS, ("finished", draw.choice([None, "SIGTERM"]))
        diverges = ending[0] == "failed" and draw.random() < 0.5
        timer, calls = draw.randint(5, 8), []
        for step in range(first, end):
            calls.append(
                (step, {"loss": math.nan if diverges and step >= end - 2 else draw.random()})
            )
            if (step - first) % timer == timer - 2 or step == STEPS - 1:
                calls[-1][1]["acc"] = draw.random()
        self.run_job(now, {"how": how, "first": first, "calls": calls}, *ending)
        now.go_back(first)
        for step, values in calls:
            for name, value in values.items():
                now.points[name][step] = value
        now.logged += len(calls)
        now.reached = max(end, now.reached if how == "steps" else 0)
        if diverges:  # its last checkpoint is from before that
            now.go_back(end - 2)
        return diverges and end - 2

    def run_job(self, now, plan, status, signal):
        Path("train.py").write_text(f"VERSION = {self.code}\n{JOB}")
        plan |= {"lr": now.lr, "status": status, "signal": signal}
        command = [sys.executable, "train.py"]
        done = subprocess.run(command, input=json.dumps(plan), capture_output=True, text=True)
        folder = done.stdout.strip()
        assert folder == now.dir or not (now.dir or folder in [e.dir for e in self.experiments])
        now.dir, now.status = folder, status

    def attach(self):
        now = self.experiments[-1]
        if now.trained > 2:
            step, value = self.draw.randrange(2, now.trained, 2), self.draw.random()
            name = "acc" if step in now.points["acc"] else self.draw.choice(["acc", "test"])
            with bt.attach(now.dir) as job:
                job.log({name: value}, step)
            now.points[name][step] = value


def answer(capsys, *words):
    capsys.readouterr()
    main([*words, "--json"])
    return json.loads(capsys.readouterr().out)


def live(seed, capsys):
    life = Life(seed)
    for number in range(6):
        diverged_at = life.start(to_the_end=number in (3, 5))
        now = life.experiments[-1]
        told = json.dumps(answer(capsys, "why", now.dir))
        assert (
            (f"loss turned nan at step {diverged_at}" in told)
            if diverged_at
            else "turned" not in told
        )
        if life.draw.random() < 0.6:
            life.attach()
        history = bt.load(now.dir)
        assert (history.status, len(history.series("loss", all=True))) == (now.status, now.logged)
        # Beyond where it has got to, a later start might yet go on from an older attempt.
        until = math.inf if now.status == "finished" else now.trained
        for name, points in now.points.items():
            found = curve(history, name) if name in history.names else []
            assert [point for point in found if point[0] < until] == sorted(points.items())
    finished = [each for each in life.experiments if each.status == "finished"]
    bests = sorted((max(each.points["acc"].values()) for each in finished), reverse=True)
    ranking = answer(capsys, "compare", "runs", "--metric", "acc", "--goal", "max")
    assert [row["value"] for row in ranking if row["rank"]] == bests


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_curves_why_and_the_winner_follow_the_weights(seed, capsys):
    live(seed, capsys)


@pytest.mark.matrix
@pytest.mark.parametrize("seed", range(4, 60))
def test_many_more_lives_of_real_jobs(seed, capsys):
    live(seed, capsys)
