"""The tests that every destination should pass."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import pickle
import random
import signal
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Literal
from unittest import mock

import numpy as np
import pytest

from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._delivery.isolation import Isolated
from burn_telemetry._delivery.selection import Selection
from burn_telemetry._destinations.base import Destination
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.options import option_values
from burn_telemetry._model.records import END_STATUSES
from burn_telemetry._model.values import KINDS, Number
from burn_telemetry._run.run import Run
from burn_telemetry.testing import _samples as samples
from burn_telemetry.testing._readback import Readback

_Ability = Literal["float64", "non_finite", "exactly_once", "name", "status", "config"]

_DIE = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from burn_telemetry.testing._samples import log_and_die
kind, options, folder = pickle.load(sys.stdin.buffer)
log_and_die(kind(**options), folder)
"""

_OUTAGE_SECONDS, _SHORT_PATIENCE = 1.0, 2.0

# Backends can be slow to start, so the tests of one class share their runs.
_shared: dict[type, dict[str, Readback] | None] = {}


class Conformance:
    """Subclass it as `TestSomething` in a pytest module, and define `make` and `read`.

    If the backend is a service, also define `outage`, `refusing`, `make_from_environment` and
    `other_shell`, so that the suite can try it harder.

    Attributes:
        lacks: What the backend cannot give. Without "float64", numbers need only match as float32;
            without "non_finite", NaN and infinities may be left out or replaced; without
            "exactly_once", points may be repeated after a kill. "name", "status" and "config" skip
            their checks.
        rewinds: Set it if the destination obeys `Rewind`, to check that rewound points go.
    """

    lacks: ClassVar[Collection[_Ability]] = ()
    rewinds: ClassVar[bool] = False

    def make(self, folder: Path) -> Destination:
        """A new destination for the run in `folder`. Another process must be able to import it.

        Args:
            folder: The run's folder.
        """
        raise NotImplementedError

    def read(self, run: Run) -> Readback:
        """What the backend holds of `run`, which is closed.

        Args:
            run: The run that was logged to a destination from `make`.
        """
        raise NotImplementedError

    def make_from_environment(self, folder: Path, monkeypatch: pytest.MonkeyPatch) -> Destination:
        """As `make`, but with the address left to variables, if the destination reads any.

        Args:
            folder: The run's folder.
            monkeypatch: For setting the variables.
        """
        return self.make(folder)

    def other_shell(self) -> Mapping[str, str]:
        """The variables of the shell that runs `sync`, such as credentials. It has no others."""
        return {}

    def outage(self, destination: Destination) -> AbstractContextManager[object]:
        """While it is entered, the backend is down. By default, `write` raises.

        Args:
            destination: The one that `make` gave.
        """
        return _failing(destination, "write", DeliveryError("the backend is down"))

    def refusing(self) -> AbstractContextManager[object]:
        """While it is entered, the backend refuses for good whatever has "refused" in its name.

        That is a parameter, a text and an artifact. By default nothing is refused on purpose.
        """
        return contextlib.nullcontext()

    @pytest.fixture
    def by_status(self, tmp_path: Path) -> dict[str, Readback]:
        """Runs that were open at the same time, one for each ending."""
        if type(self) not in _shared:
            _shared[type(self)] = None
            _shared[type(self)] = self._run_each_ending(tmp_path)
        return _shared[type(self)] or pytest.fail("the shared runs failed: see the first error")

    @pytest.fixture
    def held(self, by_status: dict[str, Readback]) -> Readback:
        """The run that logged some of everything."""
        return by_status["finished"]

    def test_every_point_arrives_in_order(self, held: Readback) -> None:
        assert held.points["train/loss"] == self._approx(samples.CURVE)

    def test_steps_may_repeat_and_go_back(self, held: Readback) -> None:
        assert sorted(held.points["back"]) == sorted(samples.GOING_BACK)

    def test_integers_of_64_bits(self, held: Readback) -> None:
        assert held.points["count"] == self._approx(samples.INTEGERS)

    def test_non_finite_values(self, held: Readback) -> None:
        if "non_finite" in self.lacks:
            assert {samples.NON_FINITE[0], samples.NON_FINITE[-1]} <= set(held.points["wild"])
        else:
            assert held.points["wild"] == self._approx(samples.NON_FINITE)

    def test_odd_names_keep_a_series_each(self, held: Readback) -> None:
        """The backend may spell them differently."""
        series = list(held.points.values())
        assert [n for n, value in samples.ODD_VALUES.items() if [(450, value)] not in series] == []

    @pytest.mark.parametrize("kind", KINDS)
    def test_each_declared_kind_arrives(self, kind: type, held: Readback, tmp_path: Path) -> None:
        steps = {step for step, _ in held.values.get(samples.name_of(kind), [])}
        assert steps == ({samples.VALUES_STEP} if kind in self.make(tmp_path).kinds else set())

    def test_the_name_arrives(self, by_status: dict[str, Readback]) -> None:
        self._needs("name")
        assert [held.name for held in by_status.values()] == list(END_STATUSES)

    def test_the_config_arrives(self, held: Readback) -> None:
        self._needs("config")
        config = {k.replace("/", "."): str(v) for k, v in flatten(held.config or {}).items()}
        assert (config["lr"], config["model.kind"]) == ("0.125", "mlp")
        assert float(config["model.depth"]) == 3

    @pytest.mark.parametrize("status", END_STATUSES)
    def test_the_status_arrives(self, status: str, by_status: dict[str, Readback]) -> None:
        self._needs("status")
        assert by_status[status].status == status

    def test_runs_in_one_process_stay_apart(self, by_status: dict[str, Readback]) -> None:
        for number, held in enumerate(by_status.values()):
            assert held.points["own"] == [(step, number) for step in range(3)]

    def test_unknown_records_are_ignored(self, tmp_path: Path) -> None:
        select = Selection.apply

        def with_unknown(selection: Selection, records: list[Any]) -> list[Any]:
            return [samples.FutureRecord(0.0), *select(selection, records)]

        with mock.patch.object(Selection, "apply", with_unknown), self._start(tmp_path) as run:
            samples.log_curve(run, samples.CURVE[:5])
        assert self.read(run).points["train/loss"] == self._approx(samples.CURVE[:5])

    def test_it_goes_on_after_a_kill(self, tmp_path: Path) -> None:
        folder = tmp_path / "killed"
        first = self.make(folder)
        orders = pickle.dumps(sys.path) + pickle.dumps((type(first), option_values(first), folder))
        died = subprocess.run([sys.executable, "-c", _DIE], input=orders, check=False)
        assert died.returncode == -signal.SIGKILL

        with self._start(folder, resume="always") as run:
            samples.log_curve(run, samples.CURVE[60:80])
        assert self._curve(run) == self._approx(samples.CURVE[:80])

    def test_rewound_points_go(self, tmp_path: Path) -> None:
        if not self.rewinds:
            pytest.skip("set `rewinds = True` if the destination obeys Rewind")
        folder = tmp_path / "rewound"
        with self._start(folder) as run:
            samples.log_a_rollback(run)
            run.close("preempted")
        with self._start(folder, resume="always") as run:
            samples.log_a_restart(run)
        held = {name: points for name, points in self.read(run).points.items() if points}
        assert held == {name: self._approx(points) for name, points in samples.REWOUND.items()}

    def test_an_outage_leaves_the_apps_random_numbers_alone(self, tmp_path: Path) -> None:
        def generators() -> bytes:
            return pickle.dumps((random.getstate(), np.random.get_state()))

        destination = self.make(tmp_path)
        with samples.start(destination, tmp_path, strict=False) as run:
            before = generators()
            samples.log_curve(run, samples.CURVE[:5])
            assert run.flush()
            with self.outage(destination):
                samples.log_curve(run, samples.CURVE[5:10])
                run.log({samples.name_of(kind): v for kind, v in samples.VALUES.items()}, 10)
                run.flush(_OUTAGE_SECONDS)
        assert generators() == before
        assert self._curve(run) == self._approx(samples.CURVE[:10])

    def test_a_refusal_holds_up_nothing_else(self, tmp_path: Path) -> None:
        folder = tmp_path / "run"
        with self.refusing(), samples.start(self.make(folder), folder, strict=False) as run:
            samples.log_curve(run, samples.CURVE[:5])
            samples.log_what_may_be_refused(run, tmp_path)
            samples.log_curve(run, samples.CURVE[5:10])
        assert self._curve(run) == self._approx(samples.CURVE[:10])

    def test_a_slow_record_is_not_taken_for_a_hang(self, tmp_path: Path) -> None:
        destination = self.make(tmp_path)
        select, slow = Selection.apply, [samples.SlowRecord(1.5 * _SHORT_PATIENCE)]

        def with_slow(selection: Selection, records: list[Any]) -> list[Any]:
            # Its cost falls on the process that serves the destination, a helper's or this one.
            if not slow:
                return select(selection, records)
            record = slow.pop() if destination.needs_own_process else copy.copy(slow.pop())
            return [record, *select(selection, records)]

        # Only the wait for the slow record is short, since a backend may be slow to close.
        with (
            mock.patch.object(Dispatcher, "_patience_at_close", return_value=samples.PATIENCE),
            samples.start(destination, tmp_path, close_timeout=_SHORT_PATIENCE) as run,
        ):
            samples.log_curve(run, samples.CURVE[:5])
            assert run.flush(samples.PATIENCE)
            with mock.patch.object(Selection, "apply", with_slow):
                samples.log_curve(run, samples.CURVE[5:10])
                assert run.flush()
        assert not slow
        assert self._curve(run) == self._approx(samples.CURVE[:10])

    def test_sync_from_another_shell_finds_the_backend(
        self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        folder, elsewhere = tmp_path / "run", tmp_path / "elsewhere"
        destination = self.make_from_environment(folder, monkeypatch)
        if destination.ends_with_process:
            pytest.skip("sync leaves it alone")
        unreachable = DeliveryError("the job cannot reach it", retry_after=math.inf)
        with (
            _failing(destination, "open", unreachable),
            samples.start(destination, folder, strict=False) as run,
        ):
            samples.log_curve(run, samples.CURVE[:10])

        elsewhere.mkdir()
        imports = os.pathsep.join(map(os.path.abspath, sys.path))
        subprocess.run(
            [sys.executable, "-m", "burn_telemetry", "sync", folder, "--trust", "--timeout=90"],
            cwd=elsewhere,
            env={"HOME": str(tmp_path), "PYTHONPATH": imports, **self.other_shell()},
            check=True,
        )
        assert self._curve(run) == self._approx(samples.CURVE[:10])
        assert list(elsewhere.iterdir()) == []

    def _curve(self, run: Run) -> list[tuple[int, Number]]:
        """The loss of a run that finished, less any repeats that are allowed."""
        held = self.read(run)
        assert "status" in self.lacks or held.status == "finished"
        points = held.points["train/loss"]
        return sorted(set(points)) if "exactly_once" in self.lacks else points

    def _run_each_ending(self, folder: Path) -> dict[str, Readback]:
        with contextlib.ExitStack() as stack:
            runs = {}
            for status in END_STATUSES:
                runs[status] = stack.enter_context(self._start(folder / status))
                runs[status].flush()  # helpers that all started at once would starve each other
            for step in range(3):
                for number, run in enumerate(runs.values()):
                    run.log({"own": number}, step)
            samples.log_everything(runs["finished"], folder)
            for status, run in runs.items():
                run.flush()
                run.close(status)
        return {status: self.read(run) for status, run in runs.items()}

    def _start(self, folder: Path, **options: Any) -> Run:
        return samples.start(self.make(folder), folder, **options)

    def _needs(self, ability: _Ability) -> None:
        if ability in self.lacks:
            pytest.skip(f"the backend has no place for the {ability}")

    def _approx(self, points: Iterable[tuple[int, float]]) -> list[tuple[int, Any]]:
        error = 2.0**-23 if "float64" in self.lacks else 2.0**-52
        return [(step, pytest.approx(v, rel=error, abs=0, nan_ok=True)) for step, v in points]


@contextlib.contextmanager
def _failing(destination: Destination, method: str, error: Exception) -> Iterator[None]:
    """Makes a method raise as the worker sees it, also where a helper process has the real one."""
    served = Isolated if destination.needs_own_process else type(destination)
    real, is_over = getattr(served, method), False

    def fail(*arguments: Any) -> None:
        if not is_over:  # the worker repeats the very call that it has begun
            raise error
        real(*arguments)

    with mock.patch.object(served, method, fail):
        yield
    is_over = True
