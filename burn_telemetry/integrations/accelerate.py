"""A tracker for Hugging Face Accelerate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from burn_telemetry._model.values import Image
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations import _media_calls, _shared

__all__ = ["TelemetryTracker"]

if TYPE_CHECKING:
    _Tracker = object
else:
    _Tracker = _shared.import_framework("accelerate.tracking").GeneralTracker


class TelemetryTracker(_Tracker):
    """A tracker for `Accelerator(log_with=...)`. `end_training` does not close the run.

    Args:
        run: The run to log to. By default, `bt.current()`.
    """

    name = "burn_telemetry"
    requires_logging_directory = False

    def __init__(self, run: Run | None = None) -> None:
        self._target = _shared.AdapterRun(run)
        super().__init__()

    @property
    def tracker(self) -> Run:
        """The run, as in `accelerator.get_tracker("burn_telemetry", unwrap=True)`.

        It also takes the calls of TensorBoard's writer, such as `add_image`, and of W&B's run.
        """
        run = self._target.run
        _media_calls.lend_calls(run, self._log_media)
        return run

    writer = tracker

    def store_init_configuration(self, values: Mapping[str, Any]) -> None:
        self._target.run.log_params(values)

    def log(self, values: Mapping[str, Any], step: int | None = None, **kwargs: Any) -> None:
        """Logs values of every kind.

        Args:
            values: The values by name.
            step: By default, one past the last step.
            kwargs: Those of `Run.log`: `epoch`, `level` and `counters`.
        """
        self._target.run.log(values, step, **kwargs)

    def log_images(
        self,
        values: Mapping[str, Any],
        step: int | None = None,
        *,
        dataformats: str | None = None,
        **options: Any,
    ) -> None:
        """As the TensorBoard and W&B trackers'.

        Args:
            values: By name, a batch or a list of images, which become one grid.
            step: By default, the run's last.
            dataformats: The axes of a batch, such as "NHWC", if its shape leaves them open.
            options: Those of the other trackers, which have no effect.
        """
        grids = {
            name: _media_calls.images(given, {})
            if isinstance(given, Sequence)
            else Image(given, layout=dataformats)
            for name, given in values.items()
        }
        self._log_media(grids, step)

    def log_table(
        self,
        table_name: str,
        columns: Sequence[str] | None = None,
        data: Any = None,
        dataframe: Any = None,
        step: int | None = None,
        **options: Any,
    ) -> None:
        """As the W&B tracker's.

        Args:
            table_name: The name to log it under.
            columns: The names of the columns of `data`.
            data: The rows.
            dataframe: A data frame, in place of those two.
            step: By default, the run's last.
            options: Those of the W&B tracker, which have no effect.
        """
        self._log_media({table_name: _media_calls.table(columns, data, dataframe)}, step)

    def _log_media(self, values: Mapping[str, Any], step: int | None) -> None:
        run = self._target.run
        run.log(values, max(internal.last_step(run), 0) if step is None else step)
