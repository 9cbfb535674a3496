"""The status of a run that has had a signal: it is finished only with evidence."""

from __future__ import annotations

import itertools
import signal

from burn_telemetry._model.notices import Once
from burn_telemetry._process.endings import Ending, ending_for, is_fault
from burn_telemetry._run import plans
from burn_telemetry._run.journal import OpenJournal

# These tell a program to stop. A scheduler's warning may only ask it for a checkpoint.
_STOPS = (signal.SIGINT, signal.SIGTERM)


class Outcome:
    """Weighs how a run's code ended against the signals that it has had and the plan it gave."""

    def __init__(self, journal: OpenJournal) -> None:
        #: The latest of all, and the latest that told the program to stop.
        self.last_signal: int | None = None
        self.stop_signal: int | None = None
        self._journal, self._recorder = journal, journal.recorder
        self._step_then = 0
        self._steps_since: set[int] = set()
        self._said_complete = False
        self._plan_then: object = None
        self._once = Once()

    def note_signal(self, number: int) -> None:
        clock = self._recorder.clock
        self.last_signal = number
        if number in _STOPS:
            self.stop_signal = number
        self._recorder.note_signal()
        # The clock adds the next two steps to this set, and then lets go of it.
        if clock.steps_since_signal is not None:
            self._step_then, self._steps_since = clock.step, clock.steps_since_signal
        self._journal.show_signal(number)

    def note_plan_reached(self) -> None:
        """For a framework that knows. It holds until the next plan."""
        self._said_complete, self._plan_then = True, self._recorder.plan

    @property
    def signal_is_recent(self) -> bool:
        """Whether a signal has come, and the program has not logged two steps since."""
        return self.last_signal is not None and self._recorder.clock.steps_since_signal is not None

    def ending(self, error: BaseException | None, fatal: int | None = None) -> Ending:
        """For a run whose code ended by `error`, or whose process is dying of a `fatal` signal."""
        if is_fault(error):
            # An exception long after a signal has a cause of its own. An exit code may be the
            # program's way to ask for a requeue.
            is_exit = isinstance(error, SystemExit)
            counts = self.signal_is_recent or (is_exit and not self.plan_is_reached())
            return ending_for(error, self._signal_that_counts() if counts else None)
        ending = ending_for(error, fatal or self._signal_that_counts())
        if ending.status == "finished" or self.plan_is_reached():
            return Ending("finished")
        if error is None and not fatal and self._journal.segment.rank and not self._has_steps():
            return Ending("unknown", "it had a signal, and logged no step to show how far it got")
        return ending

    def explain(self, ending: Ending) -> None:
        """For a program that handled a signal and returned: it may have completed after all."""
        went_on = not self.signal_is_recent or self.last_signal not in _STOPS
        in_doubt = went_on and ending.status != "finished" and not self._has_plan()
        if in_doubt and self.last_signal is not None:
            self._once.warn(
                "signal",
                f"the run is {ending.status} and will not be ranked: it had "
                f"{signal.Signals(self.last_signal).name}, and nothing shows that training was "
                "completed. Give its length with run.expect(steps=...), or end it with "
                'run.close("finished").',
            )

    def plan_is_reached(self) -> bool:
        plan, clock = self._recorder.plan, self._recorder.clock
        if self._said_complete and plan is self._plan_then:
            return True
        if plan is None or not self._has_steps():
            return False
        if plan.steps and plans.reaches_steps(plan.steps, clock.step, self._stride()):
            return True
        folder, rank = self._journal.folder, self._journal.segment.rank
        return bool(plan.epochs and plans.reaches_epochs(plan.epochs, clock.epoch, folder, rank))

    def _signal_that_counts(self) -> int | None:
        """A warning is forgotten if the program goes on, unless it falls short of a plan."""
        return self.last_signal if self.signal_is_recent or self._has_plan() else self.stop_signal

    def _has_plan(self) -> bool:
        plan = self._recorder.plan
        return plan is not None and bool(plan.steps or plan.epochs)

    def _has_steps(self) -> bool:
        """In this attempt."""
        return any(not name.startswith("system/") for name in list(self._recorder.clock.reached))

    def _stride(self) -> int:
        """The steps from one logging call to the next, as seen around the signal."""
        steps = sorted({self._step_then, *self._steps_since})
        return min((later - step for step, later in itertools.pairwise(steps)), default=1)
