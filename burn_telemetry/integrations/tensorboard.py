"""`SummaryWriter`, in place of PyTorch's or tensorboardX's: change the import, and nothing else."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from burn_telemetry._capture.torch_compile import untraced
from burn_telemetry._destinations.tensorboard import TensorBoard
from burn_telemetry._model.naming import fresh_name, path_part
from burn_telemetry._model.stages import STAGES
from burn_telemetry._model.values import Audio, Histogram, Image, Tensor, Text, Video
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations import _stand_ins
from burn_telemetry.integrations._stand_ins import Absent, Destinations

__all__ = ["SummaryWriter"]

#: The last run that a writer has opened in each folder.
_opened: dict[Path, Run] = {}
#: By the id of a run that writers did not open, the folder of the first writer that joined it.
_first_folder: dict[str, Path] = {}


@untraced
class SummaryWriter:
    """Sends the calls of TensorBoard's writer to the open run, or opens one.

    In a Hydra job, that run follows `logger=`. Elsewhere it is stored in `log_dir`, with event
    files for TensorBoard. The methods take the arguments of the original.

    Args:
        log_dir: The run's folder. If its last part names a stage, as in `runs/a/val`, the run is in
            the folder above, and the tags start with that stage.
        comment: Added to the folder's name if there is no `log_dir`.
        purge_step: Continues the run in `log_dir`, and takes back its points from this step on.
        logdir: tensorboardX's spelling of `log_dir`.
        write_to_disk: With `False`, as in tensorboardX, nothing is stored.
        buffering, more_buffering: The original's other arguments, which have no effect.

    Example:
        >>> with SummaryWriter("runs/first") as writer:
        ...     writer.add_scalar("loss", 0.5, 0)
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        *buffering: Any,
        logdir: str | os.PathLike[str] | None = None,
        write_to_disk: bool = True,
        **more_buffering: Any,
    ) -> None:
        given = log_dir or logdir
        self._folder = folder = Path(given or Path("runs", fresh_name() + comment)).absolute()
        self._prefix = ""
        if folder.name.lower() in STAGES:
            self._folder, self._prefix = folder.parent, f"{folder.name}/"
        self._step = 0
        self._hparams: list[Mapping[str, Any]] = []
        self._is_on = write_to_disk
        self._held: Run | None = None
        run = self._open(resume=purge_step is not None)
        if purge_step is not None:
            run.rewind(purge_step, f"{self._prefix}*" if self._prefix else None)
        self.log_dir = self.logdir = os.fspath(given or run.dir)
        if write_to_disk:
            os.makedirs(self.log_dir, exist_ok=True)  # apps save their checkpoints there

    @property
    def run(self) -> Run:
        """The run behind it. Like the original, a writer that was closed opens again."""
        return self._held or self._open(resume=True)

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        """Logs a number.

        Args:
            tag: The name to log it under.
            scalar_value: The number.
            global_step: The step.
            walltime: It has no effect: a value has the time of its call.
        """
        self._log(tag, scalar_value, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: Any = None,
    ) -> None:
        """Logs several numbers, as the curves `main_tag/name`.

        Args:
            main_tag: What the names start with.
            tag_scalar_dict: The numbers by name.
            global_step: The step.
            walltime: It has no effect: a value has the time of its call.
        """
        self._log(main_tag, tag_scalar_dict, global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: Any = None
    ) -> None:
        """Logs a text.

        Args:
            tag: The name to log it under.
            text_string: The text.
            global_step: The step.
            walltime: It has no effect: a value has the time of its call.
        """
        self._log(tag, Text(text_string), global_step, walltime)

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Any = None, walltime: Any = None
    ) -> None:
        """Logs an array.

        Args:
            tag: The name to log it under.
            tensor: An array of any shape.
            global_step: The step.
            walltime: It has no effect: a value has the time of its call.
        """
        self._log(tag, Tensor(tensor), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: Any = None,
        max_bins: int | None = None,
    ) -> None:
        """Logs a distribution.

        Args:
            tag: The name to log it under.
            values: The numbers to sort into bins.
            global_step: The step.
            bins: The number of bins. The name of a method gives the default number.
            walltime: It has no effect: a value has the time of its call.
            max_bins: The number of bins, if `bins` is no number.
        """
        count = bins if isinstance(bins, int) else max_bins or Histogram.bins
        self._log(tag, Histogram(values, count), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: int,
        sum: float,
        sum_squares: float,
        bucket_limits: Sequence[float],
        bucket_counts: Sequence[int],
        global_step: Any = None,
        walltime: Any = None,
    ) -> None:
        """Logs a distribution that is already in bins.

        Args:
            tag: The name to log it under.
            min: The least value.
            max: The greatest value.
            num: It has no effect.
            sum: The sum of the values.
            sum_squares: The sum of their squares.
            bucket_limits: The right edge of each bin.
            bucket_counts: How many values each bin holds.
            global_step: The step.
            walltime: It has no effect: a value has the time of its call.
        """
        # The limits are right edges, and the outer ones may lie far beyond the values.
        edges = [min, *(sorted((min, limit, max))[1] for limit in bucket_limits)]
        value = Histogram(counts=bucket_counts, edges=edges, sum=sum, sum_squares=sum_squares)
        self._log(tag, value, global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        dataformats: str = "CHW",
    ) -> None:
        """Logs an image.

        Args:
            tag: The name to log it under.
            img_tensor: The pixels.
            global_step: The step.
            walltime: It has no effect: a value has the time of its call.
            dataformats: The order of the axes.
        """
        self._log(tag, Image(img_tensor, layout=dataformats), global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Logs a batch of images as a grid.

        Args:
            tag: The name to log it under.
            img_tensor: The pixels.
            global_step: The step.
            walltime: It has no effect: a value has the time of its call.
            dataformats: The order of the axes.
        """
        layout = None if isinstance(img_tensor, list) else dataformats
        self._log(tag, Image(img_tensor, layout=layout), global_step, walltime)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        *_: Any,
        dataformats: str = "CHW",
        labels: Sequence[str] | None = None,
        **__: Any,
    ) -> None:
        """Logs an image with boxes on it.

        Args:
            tag: The name to log it under.
            img_tensor: The pixels.
            box_tensor: A row of xmin, ymin, xmax and ymax for each box.
            global_step: The step.
            walltime: It has no effect: a value has the time of its call.
            dataformats: The order of the axes.
            labels: A text for each box.
        """
        names = [labels] if isinstance(labels, str) else list(labels or ())
        names += [None] * (len(box_tensor) - len(names))  # type: ignore[list-item]
        boxes = [{"xyxy": box, "label": name} for box, name in zip(box_tensor, names, strict=False)]
        self._log(tag, Image(img_tensor, layout=dataformats, boxes=boxes), global_step, walltime)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: Any = None,
    ) -> None:
        """Logs a figure as an image.

        Args:
            tag: The name to log it under.
            figure: A matplotlib figure, or a list of them.
            global_step: The step.
            close: Whether to close it afterwards.
            walltime: It has no effect: a value has the time of its call.
        """
        self._log(tag, Image(figure), global_step, walltime)
        if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            for each in figure if isinstance(figure, list) else [figure]:
                pyplot.close(each)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: Any = None,
        dataformats: str = "NTCHW",
    ) -> None:
        """Logs a clip.

        Args:
            tag: The name to log it under.
            vid_tensor: The frames.
            global_step: The step.
            fps: Frames a second.
            walltime: It has no effect: a value has the time of its call.
            dataformats: The order of the axes.
        """
        self._log(tag, Video(vid_tensor, fps, layout=dataformats), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: Any = None,
    ) -> None:
        """Logs a sound.

        Args:
            tag: The name to log it under.
            snd_tensor: The samples.
            global_step: The step.
            sample_rate: Samples a second.
            walltime: It has no effect: a value has the time of its call.
        """
        self._log(tag, Audio(snd_tensor, sample_rate), global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        *_: Any,
        run_name: str | None = None,
        global_step: Any = None,
        **__: Any,
    ) -> None:
        """Stores parameters and final scores. A call with other values for them is another run.

        Args:
            hparam_dict: The parameters.
            metric_dict: The scores.
            run_name: The folder of that other run.
            global_step: The step.
        """
        run, first = self.run, self._hparams[0] if self._hparams else hparam_dict
        if all(repr(first.get(key, value)) == repr(value) for key, value in hparam_dict.items()):
            run.log_params(hparam_dict)
            step = max(internal.last_step(run), 0) if global_step is None else global_step
            run.log(metric_dict, step, level="fit")
        else:
            folder = run.dir / path_part(run_name or f"hparams-{len(self._hparams)}")
            with Run(dir=folder, name=f"{run.name},{folder.name}", resume="never") as trial:
                trial.log_params(hparam_dict)
                trial.log(metric_dict, global_step, level="fit")
        self._hparams.append(dict(hparam_dict))

    @contextlib.contextmanager
    def use_metadata(
        self, *, global_step: Any = None, walltime: Any = None
    ) -> Iterator[SummaryWriter]:
        """As in tensorboardX, gives the calls inside it their step.

        Args:
            global_step: The step.
            walltime: It has no effect.
        """
        outer, self._step = self._step, self._step if global_step is None else global_step
        try:
            yield self
        finally:
            self._step = outer

    def get_logdir(self) -> str:
        """The writer's folder."""
        return self.log_dir

    def flush(self) -> None:
        """Does not wait: every call is in the run's journal when it returns."""

    def close(self) -> None:
        """Closes the run if this was its last writer. A Hydra job closes its run when it ends."""
        run, self._held = self._held, None
        if run is not None and _stand_ins.release(run) and not _stand_ins.in_hydra_job():
            run.close()

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Absent:
        return _stand_ins.absent("SummaryWriter", name)

    def _log(self, tag: str, value: Any, step: Any, walltime: Any) -> None:
        if walltime is not None:
            _stand_ins.no_counterpart(
                "SummaryWriter's walltime", "A value has the time of its call."
            )
        name = tag if tag.startswith(self._prefix) else self._prefix + tag
        self.run.log({name: value}, self._step if step is None else step)

    def _open(self, *, resume: bool) -> Run:
        if not self._is_on:
            return internal.NO_RUN
        earlier = _opened.get(self._folder)
        run = earlier if earlier and _stand_ins.is_open(earlier) else self._run_to_join()
        opened = run is None
        if run is None and _stand_ins.in_hydra_job():
            run = _stand_ins.start_in_job(
                {}, lambda found, chosen: found or ({} if chosen else _files())
            )
        elif run is None:
            # Where this process has written before, it goes on, as event files would.
            folder, goes_on = (earlier.dir, True) if earlier else (self._folder, resume)
            run = Run(_files(), folder, self._folder.name, resume="always" if goes_on else "never")
            _opened[self._folder] = run
        if _first_folder.setdefault(run.id, self._folder) != self._folder and not self._prefix:
            self._prefix = f"{self._folder.name}/"  # or the curves of two writers would be one
        self._held = _stand_ins.hold(run, opened=opened)
        return run

    @staticmethod
    def _run_to_join() -> Run | None:
        """Writers of two folders are two runs, unless something else has opened one for both."""
        run = _stand_ins.open_run()
        return None if run in _opened.values() else run


def _files() -> Destinations:
    """Event files, unless the `tensorboard` extra is missing: the run is stored all the same."""
    if all(importlib.util.find_spec(name) for name in ("tensorboard", "google_crc32c", "PIL")):
        return {"tensorboard": TensorBoard()}
    _stand_ins.no_counterpart(
        "Without burn-telemetry[tensorboard], writing event files",
        "Install it, then run: burn-telemetry sync FOLDER logger=tensorboard",
    )
    return {}
