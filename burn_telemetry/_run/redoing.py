"""Telling the user that a restarted job is doing steps again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from burn_telemetry._model.notices import warn


class RedoNotice:
    """`highest` is, by name, the last step that the earlier attempts reached."""

    def __init__(self, highest: Mapping[str, int]) -> None:
        self._highest = highest

    def __call__(self, step: int, names: Sequence[str]) -> None:
        # A name that was only ever logged at step 0, such as a model's size, comes at each start.
        if name := next(
            (n for n in names if (last := self._highest.get(n)) and step <= last), None
        ):
            warn(
                f"this restart is redoing steps: it logs {name!r} at step {step}, which had "
                f"reached {self._highest[name]}. A new point replaces the one at its step, which "
                "stays readable with all=True. If training should have gone on from a "
                "checkpoint, check that one was loaded."
            )
            self.dismiss()

    def dismiss(self) -> None:
        self._highest = {}
