"""The calls that people have written for their framework's TensorBoard and W&B loggers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from burn_telemetry._capture.torch_compile import untraced
from burn_telemetry._model import values
from burn_telemetry._run.run import Run
from burn_telemetry.integrations.tensorboard import SummaryWriter
from burn_telemetry.integrations.wandb import _values as wandb
from burn_telemetry.integrations.wandb._files import Artifact
from burn_telemetry.integrations.wandb._run import Run as WandbRun

#: An adapter's own call, which takes values and a step or None.
Log = Callable[[Mapping[str, Any], Any], object]
#: Takes a model, and the number of backward passes between two readings.
Watch = Callable[[Any, int], object]

_WITHOUT_COUNTERPART = ("graph", "embedding", "pr_curve", "mesh", "custom_scalars")
_OF_WANDB = ("config", "summary", "define_metric", "save", "log_model", "log_code")


@untraced
class _Writer(SummaryWriter):
    """It opens no run, and leaves the step of a call that names none to the adapter."""

    def __init__(self, run: Run, log: Log) -> None:
        self._held, self._adapters_log, self._hparams = run, log, []

    def _log(self, tag: str, value: Any, step: Any, walltime: Any) -> None:
        self._adapters_log({tag: value}, step)


@untraced
class _SharedNames:
    """The methods that both our run and W&B's have. A call's arguments say whose is meant."""

    def __init__(self, run: Run, log: Log, watch: Watch) -> None:
        # One for the run's whole life, as its config and summary remember what they were given.
        self.theirs: WandbRun = vars(run).get("_as_wandb") or WandbRun(run, {})
        vars(run)["_as_wandb"] = self.theirs
        self._run, self._adapters_log, self._adapters_watch = run, log, watch

    def log(self, data: Any, step: Any = None, commit: bool | None = None, **options: Any) -> None:
        if commit is None or options:
            type(self._run).log(self._run, data, step, **options)
        else:  # the framework, not this call, decides when a step is over
            self._adapters_log(data, step)

    def watch(self, model: Any, every: int = 100, **options: Any) -> None:
        if options.get("log", "gradients"):
            self._adapters_watch(model, options.get("log_freq", every))

    def log_artifact(self, path: Any, name: str | None = None, **options: Any) -> Any:
        if isinstance(path, Artifact) or options.keys() & {"type", "aliases"}:
            return self.theirs.log_artifact(path, name, **options)
        return type(self._run).log_artifact(self._run, path, name, **options)


def lend_calls(run: Run, log: Log, watch: Watch | None = None) -> None:
    """Gives this one run the calls of TensorBoard's writer and of W&B's run.

    Frameworks hand out one object for a logger's backend, and that has to be the run itself too.
    """
    writer = _Writer(run, log)
    names = [name for name in dir(SummaryWriter) if name.startswith("add_")]
    names += [f"add_{name}" for name in _WITHOUT_COUNTERPART]
    vars(run).update({name: getattr(writer, name) for name in names})
    shared = _SharedNames(run, log, watch or partial(type(run).watch, run))
    vars(run).update(log=shared.log, watch=shared.watch, log_artifact=shared.log_artifact)
    vars(run).update({name: getattr(shared.theirs, name) for name in _OF_WANDB})


def images(given: Sequence[Any], options: Mapping[str, Sequence[Any]]) -> Any:
    """One value for all of them. Each of `options` has an item for each image, as for W&B."""
    found = _wrapped(wandb.Image, given, options)
    return found[0] if len(found) == 1 else found


def videos(given: Sequence[Any], options: Mapping[str, Sequence[Any]]) -> Any:
    return _numbered(_wrapped(wandb.Video, given, options))


def sounds(given: Sequence[Any], options: Mapping[str, Sequence[Any]]) -> Any:
    return _numbered(_wrapped(wandb.Audio, given, options))


def table(columns: Any, data: Any, dataframe: Any) -> values.Table:
    if dataframe is not None:
        return values.Table(dataframe)
    return wandb.Table(columns, data)


def _wrapped(kind: Any, given: Sequence[Any], options: Mapping[str, Sequence[Any]]) -> list[Any]:
    for name, items in options.items():
        if len(items) != len(given):
            raise ValueError(f"{name} needs one item for each of the {len(given)} values")
    return [
        each
        if isinstance(each, values.KINDS) and not options
        else kind(each, **{name: items[index] for name, items in options.items()})
        for index, each in enumerate(given)
    ]


def _numbered(found: list[Any]) -> Any:
    """Several become `name/0`, `name/1` and so on."""
    return found[0] if len(found) == 1 else dict(enumerate(found))
