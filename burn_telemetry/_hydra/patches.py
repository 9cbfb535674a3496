"""All that we replace in Hydra. `PATCHES` lists it, and none of it runs unless the app imports us.

A callback cannot do these jobs. It has to be named in `hydra.callbacks`, so it is saved with the
app's config, is absent when `logger` is swept, and needs the execution whitelist of Hydra 1.4. It
cannot stop a sweep whose config is wrong, and Hydra 1.3 does not call it on `sys.exit` or Ctrl-C.

A function whose arguments have changed is left alone, and a patch that fails is skipped. Either
way a notice says what is lost, and the jobs run.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException, HydraException
from omegaconf import DictConfig

from burn_telemetry._hydra import defaults, resolver, site, task
from burn_telemetry._hydra.config_source import PROVIDER, LoggerConfigSource
from burn_telemetry._hydra.overrides import quote_home, warn_of_secrets
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.notices import Once
from burn_telemetry._process.heartbeat import is_local, this_process
from burn_telemetry._process.ranks import detect

if TYPE_CHECKING:
    from burn_telemetry._hydra.multirun import Batch, Multirun

_sweep: Multirun | None = None
_notices = Once()


class CompactConfigError(ConfigError, ConfigCompositionException):
    """Hydra shows it without a traceback."""


class Patch(NamedTuple):
    """`function` gets a call to make, and by name the `arguments`, which it may replace in it."""

    target: str
    arguments: tuple[str, ...]
    function: Callable[..., Any]
    purpose: str


class PatchingSource(LoggerConfigSource):
    """A launcher's worker gets its sources by pickle, and may never build a search path."""

    def __deepcopy__(self, memo: object) -> PatchingSource:
        return PatchingSource(self.provider, self.full_path())

    def __getstate__(self) -> tuple[Any, ...]:
        return vars(self), site.defaults(), this_process()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        attributes, defaults, sender = state
        vars(self).update(attributes)
        if not (is_local(sender) and sender["pid"] == os.getpid()):
            site.take_over(defaults)
        install()


def activate(search_path: ConfigSearchPath) -> None:
    Plugins.instance().register(PatchingSource)
    # The source may come first only if it is told which configs the other sources have.
    add = search_path.prepend if _DEFAULTS in install() else search_path.append
    add(PROVIDER, f"{PatchingSource.scheme()}://")


def install() -> list[Patch]:
    """Returns the patches that are in place."""
    resolver.register()
    installed = []
    for patch in PATCHES:
        with _or_go_on_without(patch):
            _wrap(patch)
            installed.append(patch)
    return installed


def _wrap(patch: Patch) -> None:
    path, _, name = patch.target.rpartition(".")
    owner = pkgutil.resolve_name(path)
    original = getattr(owner, name)
    if hasattr(original, "_burn_telemetry"):
        return
    signature = inspect.signature(original)
    if not set(patch.arguments) <= set(signature.parameters):
        raise TypeError(f"{name} does not take {', '.join(patch.arguments)}")

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()

        def call(**changes: Any) -> Any:
            bound.arguments.update(changes)
            return original(*bound.args, **bound.kwargs)

        return patch.function(call, *(bound.arguments[key] for key in patch.arguments))

    wrapper._burn_telemetry = True  # type: ignore[attr-defined]
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)
    for key, module in sys.modules.copy().items():  # launchers import `run_job` by name
        if key.startswith("hydra") and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, wrapper)


@contextlib.contextmanager
def _or_go_on_without(patch: Patch) -> Iterator[None]:
    """Only a mistake in the config may stop the app."""
    try:
        yield
    except HydraException:
        raise
    except ConfigError as error:
        raise CompactConfigError(f"burn-telemetry: {error}") from None
    except Exception as error:
        _give_up(patch, error)


def _give_up(patch: Patch, error: Exception) -> None:
    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    _notices.warn(patch, f"going on without {patch.purpose} (Hydra {hydra.__version__}, {cause})")


def _parse_rule(call: Any, text: str) -> Any:
    return call(s=quote_home(text))


def _create_defaults_list(call: Any, repo: Any, overrides: Any) -> Any:
    try:
        return defaults.build(lambda chosen: call(overrides_list=chosen), repo, overrides)
    except ConfigError as error:
        raise CompactConfigError(f"burn-telemetry: {error}") from None
    except (AttributeError, TypeError) as error:
        result = call(overrides_list=overrides)  # raises again if the error was not ours
        _give_up(_DEFAULTS, error)
        return result


def _apply_overrides(call: Any, overrides: Any, config: DictConfig) -> None:
    call()
    if isinstance(overrides, defaults.Composition):
        with _or_go_on_without(_OVERRIDES):
            overrides.finish(config)


def _run_job(call: Any, function: Any, config: DictConfig, subdir_key: str | None) -> Any:
    with _or_go_on_without(_JOB):
        function = task.closing_runs(function, task.prepare(config, in_sweep=bool(subdir_key)))
    return call(task_function=function)


def _instantiate_sweeper(call: Any, hydra_context: Any, config: DictConfig) -> Any:
    sweeper = call()
    with _or_go_on_without(_SWEEPER):
        if not detect().rank:
            warn_of_secrets(config)
        sweep = _sweep_of(config, hydra_context)
        sweep.sweeper = sweeper
        sweeper.sweep = functools.partial(sweep.run, sweeper.sweep)
    return sweeper


def _instantiate_launcher(call: Any, hydra_context: Any, config: DictConfig) -> Any:
    launcher = call()
    with _or_go_on_without(_LAUNCHER):
        launcher.launch = _Launch(launcher, _sweep_of(config, hydra_context))
    return launcher


class _Launch:
    """A launcher's `launch`, which is where the jobs of any sweeper are known."""

    def __init__(self, launcher: Any, sweep: Multirun) -> None:
        self._launcher = launcher
        self._launch = launcher.launch
        self._sweep = sweep

    def __call__(self, job_overrides: Batch, initial_job_idx: int, *args: Any, **kw: Any) -> Any:
        skipped = {}
        with _or_go_on_without(_LAUNCHER):
            skipped = self._sweep.prepare(job_overrides, initial_job_idx)
        if not skipped:
            return self._launch(job_overrides, initial_job_idx, *args, **kw)
        left = [job for index, job in enumerate(job_overrides) if index not in skipped]
        launched = iter(self._launch(left, initial_job_idx, *args, **kw) if left else ())
        return [skipped.get(index) or next(launched) for index in range(len(job_overrides))]

    def __reduce__(self) -> tuple[Any, ...]:
        # submitit sends the launcher with each job; there the method is the class's own again.
        return getattr, (self._launcher, "launch")


def _sweep_of(config: DictConfig, hydra_context: Any) -> Multirun:
    from burn_telemetry._hydra.multirun import Multirun

    global _sweep
    if _sweep is None or _sweep.config is not config:
        _sweep = Multirun(config, hydra_context.config_loader)
    return _sweep


_PARSER = Patch(
    "hydra.core.override_parser.overrides_parser:OverridesParser.parse_rule",
    ("s",),
    _parse_rule,
    "an unquoted ~ in overrides",
)
_DEFAULTS = Patch(
    "hydra._internal.config_loader_impl.create_defaults_list",
    ("repo", "overrides_list"),
    _create_defaults_list,
    "the typed `telemetry` node, and the app's own values winning over those of `logger` options",
)
_OVERRIDES = Patch(
    "hydra._internal.config_loader_impl:ConfigLoaderImpl._apply_overrides_to_config",
    ("overrides", "cfg"),
    _apply_overrides,
    "the record of a run's config files, and `redact` rules adding up",
)
_JOB = Patch(
    # Hydra 1.4's `run_job` calls this one, so launchers of any package come through it.
    f"hydra.core.utils.{'run_job' if hydra.__version__.startswith('1.3') else '_run_job'}",
    ("task_function", "config", "job_subdir_key"),
    _run_job,
    "the checks before the job, and perhaps closing a run that has no `with`",
)
_SWEEPER = Patch(
    "hydra.core.plugins:Plugins.instantiate_sweeper",
    ("hydra_context", "config"),
    _instantiate_sweeper,
    "the leaderboard",
)
_LAUNCHER = Patch(
    "hydra.core.plugins:Plugins.instantiate_launcher",
    ("hydra_context", "config"),
    _instantiate_launcher,
    "the sweep's names and plan",
)
PATCHES = (_PARSER, _DEFAULTS, _OVERRIDES, _JOB, _SWEEPER, _LAUNCHER)
