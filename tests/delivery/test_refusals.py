"""What a backend refused is said, kept and sent again; one that is down does not slow a sweep."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._delivery.backlog import deliveries
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._read.state import read_state
from burn_telemetry.records import Scalars
from tests.destinations.files import curve, log_steps, start, sync
from tests.probes import Probe, notices, python, raising, wait_for
from tests.readers import jsonl


@dataclass(kw_only=True)
class Picky(bt.Destination):
    """Refuses all while the file `broken` exists, and adds what it takes to the file `taken`."""

    follows_rewinds = False

    def open(self, run):
        self.run = run

    def write(self, records):
        if os.path.exists("broken"):
            raise bt.DeliveryError("400: too old", permanent=True, part="points")
        with open("taken", "a") as file:
            for row in records:
                if isinstance(row, Scalars):
                    print(json.dumps([row.step, self.run.resending]), file=file)


def taken():
    return [tuple(json.loads(line)) for line in Path("taken").read_text().splitlines()]


def described():
    state = read_state(Path("run"))
    (delivery,) = deliveries(state)
    return delivery.describe(state.live)


def test_a_refusal_is_said_until_it_is_sent_again(caplog, capsys):
    with start(Picky()) as run:
        for steps, broken in [(range(3), False), (range(3, 20), True), (range(20, 22), False)]:
            Path("broken").touch() if broken else Path("broken").unlink(missing_ok=True)
            log_steps(run, steps)
            assert run.flush(120)
    said = "refused 17 records for good (400: too old)"
    assert said in notices(caplog)[-1]
    assert "--retry-refused" in notices(caplog)[-1]
    assert described() == said

    Path("broken").touch()
    for flags in ([], ["--retry-refused", "--trust"]):
        assert sync("run", *flags) == 1
        out, err = capsys.readouterr()
        assert said in err
        assert "up to date" not in out

    Path("broken").unlink()
    assert sync("run", "--retry-refused", "--trust") == 0
    first = [(step, None) for step in (0, 1, 2, 20, 21)]
    assert taken() == first + [(step, "points") for step in range(3, 20)]
    assert described() == "complete"


def test_one_that_fails_is_not_said_to_be_delivering():
    probe = Probe()
    probe.before["write"] = raising(ConnectionError("no route"))
    with start(probe) as run:
        run.log({"loss": 1.0})
        wait_for(lambda: described() == "failing: ConnectionError: no route")
        del probe.before["write"]
        assert run.flush(120)
        assert described() == "delivering"


def test_a_live_run_goes_to_a_destination_that_it_does_not_serve_itself():
    outside = Sync({"jsonl": bt.Jsonl(), "extra": bt.Jsonl(path="run/extra.jsonl")}, patience=120)
    with start(bt.Jsonl()) as run:
        for steps in (range(3), range(3, 6)):
            log_steps(run, steps)
            assert [o.key for o in outside.catch_up(Path("run"), live=True).outcomes] == ["extra"]
            held = jsonl.read("run", "extra.jsonl")
            assert (held.points["train/loss"], held.status) == (curve(range(steps.stop)), "running")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["raise ConnectionError('down')", "time.sleep(600)"])
def test_a_sweep_waits_only_once_for_a_backend_that_is_down(fault):
    Path("theirs.py").write_text(
        f"import time, burn_telemetry as bt\nclass Down(bt.Destination):\n"
        f"    def write(self, records): {fault}\n"
    )
    Path("config.yaml").write_text(
        "defaults: [_self_, logger: none]\nlr: a\nlimits: {a: 0.5, b: 1000, c: 1000}"
    )
    done = python(
        """
        import hydra

        @hydra.main(version_base=None, config_path=os.getcwd(), config_name="config")
        def main(cfg):
            run = bt.start(cfg)
            run.log({"loss": 1.0})
            run.close()

        main()
        """,
        *("-m", "lr=a,b,c", "+logger.down._target_=theirs.Down"),
        "telemetry.close_timeout='${limits.${lr}}'",
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout + done.stderr).count("undelivered: down") == 3
