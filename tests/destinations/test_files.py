"""What TensorBoard and Rerun both promise of their files."""

import os
import shutil
import signal
from pathlib import Path
from typing import Any, NamedTuple

import pytest

import burn_telemetry as bt
from tests.destinations.files import cursors_lost, curve, full_disk, log_steps, start, sync
from tests.probes import notices, python, wait_for
from tests.readers import rerun, tensorboard

pytestmark = pytest.mark.slow


class Backend(NamedTuple):
    make: Any
    read: Any
    pattern: str
    #: The option that several runs may share, a value for it, and the reader of what it holds.
    option: str
    place: str
    read_file: Any

    def file(self, folder="run"):
        (path,) = Path(folder).rglob(self.pattern)
        return path

    def shared(self):
        found = map(self.read_file, Path("shared").rglob(self.pattern))
        return sorted((held.name, held.points["train/loss"]) for held in found)


def _read_events(path):
    return tensorboard.read_folder(path.parent)


BACKENDS = {
    "tensorboard": Backend(
        bt.TensorBoard, tensorboard.read, "*tfevents*", "dir", "shared", _read_events
    ),
    "rerun": Backend(bt.Rerun, rerun.read, "*.rrd", "path", "shared/out.rrd", rerun.read_file),
}


@pytest.fixture(params=BACKENDS)
def backend(request):
    return BACKENDS[request.param]


def test_sync_completes_a_killed_run_once(backend):
    died = python(
        f"""
        run = bt.Run([bt.{backend.make.__name__}()], "run", close_timeout=120)
        for step in range(30):
            run.log({{"train/loss": step}}, step)
            if step == 19:
                run.flush()
        os.kill(os.getpid(), signal.SIGKILL)
        """
    )
    assert died.returncode == -signal.SIGKILL, died.stderr
    assert backend.read("run").points["train/loss"][:20] == curve(range(20))
    with backend.file().open("ab") as file:
        file.write(b"\x02\0\0\0\0\0\0\0a torn record")

    assert sync("run") == 0
    held, data = backend.read("run"), backend.file().read_bytes()
    assert (held.points["train/loss"], held.status) == (curve(range(30)), "killed")
    assert sync("run") == 0
    assert backend.file().read_bytes() == data


@pytest.mark.parametrize("stored_after", [0, 10, 20])
def test_a_kill_before_the_cursor_is_stored_doubles_nothing(backend, stored_after):
    run = start(backend.make())
    log_steps(run, range(stored_after))
    run.flush()
    with cursors_lost(run.dir):
        log_steps(run, range(stored_after, 20))
        run.close("failed")
    assert sync("run") == 0
    held = backend.read("run")
    assert (held.points["train/loss"], held.status) == (curve(range(20)), "failed")


def test_a_second_close_changes_nothing(backend):
    with start(backend.make()) as run:
        log_steps(run, range(5))
    data = backend.file().read_bytes()
    (cursor,) = Path("run/journal/cursors").glob("*.json")
    closed = cursor.read_text()
    cursor.write_text(closed.replace('"closed": "finished"', '"closed": null'))
    assert cursor.read_text() != closed
    assert sync("run") == 0
    assert '"closed": "finished"' in cursor.read_text()
    assert backend.file().read_bytes() == data


@pytest.mark.parametrize("back_to", [0, 5, 10])
def test_a_resumed_run_is_one_curve(backend, back_to):
    with start(backend.make(), config={"lr": 1}) as run:
        log_steps(run, range(10))
        run.log({"score": 1, "note": "old"}, 9)
        run.close("preempted")
    with start(backend.make(), config={"lr": 1}) as run:
        run.log({"restored": 1}, 20)
        run.flush()
        assert backend.read("run").status in (None, "running")
        with cursors_lost(run.dir):
            log_steps(run, range(back_to, back_to + 3), 100)
            run.close()
    for _ in range(2):
        held, history = backend.read("run"), bt.load("run")
        assert held.points["train/loss"] == curve(range(back_to)) + curve(
            range(back_to, back_to + 3), 100
        )
        kept = [name for name, found in (held.points | held.values).items() if found]
        assert sorted(kept) == list(history.names)
        assert (held.name, held.status, held.config) == ("trial", "finished", {"lr": 1})
        assert sync("run") == 0


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 300)])
def test_a_lost_file_is_made_again_on_resume(backend, damage):
    with start(backend.make()) as run:
        log_steps(run, range(5))
        run.close("preempted")
    damage(backend.file())
    with start(backend.make()) as run:
        log_steps(run, range(5, 8))
    assert backend.read("run").points["train/loss"] == curve(range(8))


def test_a_moved_run_goes_on_in_its_own_file(backend):
    with start(backend.make()) as run:
        log_steps(run, range(5))
        run.close("preempted")
    shutil.move("run", "moved")
    with start(backend.make(), "moved") as run:
        log_steps(run, range(5, 8))
    assert backend.read_file(backend.file("moved")).points["train/loss"] == curve(range(8))


def test_a_full_disk_only_delays(backend, caplog):
    with start(backend.make()) as run:
        log_steps(run, range(5))
        run.flush()
        with full_disk(backend.pattern.strip("*")) as failures:
            log_steps(run, range(5, 10))
            run.log({"note": "hello"}, 9)
            assert not run.flush(0)
            wait_for(lambda: len(failures) >= 2)
            assert backend.read("run").points["train/loss"] == curve(range(5))
    held = backend.read("run")
    assert (held.points["train/loss"], held.values["note"]) == (curve(range(10)), [(9, "hello")])
    (notice,) = notices(caplog)
    assert "No space left" in notice


def test_runs_that_share_a_place_stay_apart(backend):
    def begin(number):
        return start(backend.make(**{backend.option: backend.place}), f"run{number}", "same")

    for steps in (range(3), range(3, 5)):
        runs = [begin(number) for number in range(3)]
        for number, run in enumerate(runs):
            log_steps(run, steps, 100 * number)
        for run in runs:
            run.close("preempted")
    assert backend.shared() == [("same", curve(range(5), 100 * number)) for number in range(3)]


def test_two_destinations_that_share_a_place_stay_apart(backend):
    both = [backend.make(**{backend.option: backend.place}) for _ in range(2)]
    with bt.Run(both, "run", "trial", close_timeout=120) as run:
        log_steps(run, range(3))
    assert backend.shared() == [("trial", curve(range(3)))] * 2


def test_each_job_of_a_sweep_is_named_in_a_shared_place():
    Path("config.yaml").write_text("defaults: [_self_, logger: tensorboard+rerun]\nlr: 0")
    done = python(
        """
        import hydra

        @hydra.main(version_base=None, config_path=os.getcwd(), config_name="config")
        def main(cfg):
            bt.start(cfg).log({"train/loss": cfg.lr})

        main()
        """,
        *("-m", "lr=1,2", "telemetry.close_timeout=120"),
        *("logger.tensorboard.dir=shared", "logger.rerun.path=shared/out.rrd"),
    )
    assert done.returncode == 0, done.stderr
    assert sorted(os.listdir("shared")) == ["lr=1", "lr=2", "out-lr=1.rrd", "out-lr=2.rrd"]
    for backend in BACKENDS.values():
        assert backend.shared() == [("lr=1", [(0, 1)]), ("lr=2", [(0, 2)])]

    hparams = tensorboard.hparams("shared/lr=2")
    assert (hparams["~run/sweep/job"], hparams["~run/sweep/values/lr"]) == (1, 2)
    assert "lr=2" in hparams["~run/overrides"]
    assert not [name for name in hparams if name.startswith(("logger/", "telemetry/"))]
    (recording,) = rerun.reader("shared/out-lr=2.rrd").recordings()
    assert recording.application_id == hparams["~run/sweep/id"]
    entities = rerun.rows("shared/out-lr=2.rrd")
    assert entities["__properties/sweep"][0]["job"] == ["1"]
    assert entities["__properties/swept"][0]["lr"] == ["2"]


def test_other_ranks_are_labelled_in_files_of_their_own():
    code = """
        run = bt.Run([bt.TensorBoard(ranks="all"), bt.Rerun(ranks="all")], "run", close_timeout=120)
        run.log({"train/loss": int(os.environ["RANK"])})
        run.close()
    """
    launch = {"WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "job", "MASTER_ADDR": "127.0.0.1"}
    for rank in "01":
        done = python(code, env={**os.environ, **launch, "RANK": rank, "LOCAL_RANK": rank})
        assert done.returncode == 0, done.stderr
    for backend in BACKENDS.values():
        points = [backend.read("run", rank).points for rank in (0, 1)]
        assert points == [{"train/loss": [(0, 0)]}, {"train/loss": [(0, 1)]}]
    assert "rank1/train/loss" in rerun.rows("run/rerun.rank1.rrd")
    assert tensorboard.hparams("run/events/rank1")["~run/rank"] == 1


def test_runs_leave_no_threads_or_open_files():
    done = python(
        """
        import time

        def held():
            return [len(os.listdir(f"/proc/self/{part}")) for part in ("task", "fd")]

        for number in range(25):
            with bt.Run([bt.TensorBoard(), bt.Rerun()], f"run{number}", close_timeout=120) as run:
                run.log({"loss": 1.0})
            if number == 4:
                before = held()
        deadline = time.monotonic() + 60
        while any(now > then for now, then in zip(held(), before)):
            assert time.monotonic() < deadline, (before, held())
            time.sleep(0.05)
        """
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_value_that_cannot_be_encoded_holds_up_nothing(backend, monkeypatch, caplog):
    monkeypatch.setattr("wave.open", None)
    with start(backend.make()) as run:
        for step in range(2):
            run.log({"sound": bt.Audio([0.0, 0.5]), "train/loss": step}, step)
    assert backend.read("run").points["train/loss"] == curve(range(2))
    (notice,) = notices(caplog)
    assert "cannot show 'sound'" in notice


def test_a_place_that_cannot_be_written_is_diagnosed(backend):
    destination = backend.make(**{backend.option: backend.place})
    assert not destination.diagnose()
    assert not Path("shared").exists()
    Path("shared").write_text("")
    (problem,) = destination.diagnose()
    assert problem.endswith(f"{Path('shared').absolute()} is not a folder")
