"""Where we join Hydra: its plugin API, and five wrapped functions for what that cannot do.

A callback would not be enough. In Hydra 1.3 it hears nothing of `sys.exit`, Ctrl-C or a failed
sweep, it cannot stop a sweep whose config is wrong, and it is absent when `logger` is swept. In
1.4 it needs the app's execution whitelist. None of this runs unless the app has imported us.

A function that is not as we know it is left alone, and a hook that fails is passed over. Either
way the user is told what is lost, and the jobs run.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import hydra
import omegaconf
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.errors import CompactHydraException, HydraException
from omegaconf import DictConfig, OmegaConf

from burn_telemetry._hydra import defaults, nodes, template
from burn_telemetry._hydra.job import run_name
from burn_telemetry._hydra.overrides import overrides_of, quote_home, warn_of_secrets
from burn_telemetry._hydra.source import PROVIDER, LoggerConfigSource
from burn_telemetry._hydra.task import Task
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.notices import Once
from burn_telemetry._process.ranks import detect

if TYPE_CHECKING:
    from burn_telemetry._hydra.multirun import Batch, Multirun

_sweep: Multirun | None = None
_notices = Once()


class CompactConfigError(ConfigError, CompactHydraException):
    """Hydra shows it without a traceback."""


class Hook(NamedTuple):
    """`function` gets a call to make, and by name the `arguments`, which it may replace in it."""

    target: str
    arguments: tuple[str, ...]
    function: Callable[..., Any]
    purpose: str


def activate(search_path: ConfigSearchPath) -> None:
    Plugins.instance().register(LoggerConfigSource)
    # Standing first is safe only if the source is told what the others have.
    add = search_path.prepend if _DEFAULTS in install() else search_path.append
    add(PROVIDER, f"{LoggerConfigSource.scheme()}://")


def install() -> list[Hook]:
    """Returns the hooks that are in place."""
    if not OmegaConf.has_resolver("run_name"):
        # OmegaConf 2.4 gave the new API its old name back, and warns about the other one.
        modern = not omegaconf.__version__.startswith("2.3.")
        register = OmegaConf.register_resolver if modern else OmegaConf.register_new_resolver
        register("run_name", run_name)
    installed = []
    for hook in HOOKS:
        with _or_without(hook):
            _wrap(hook)
            installed.append(hook)
    return installed


def _wrap(hook: Hook) -> None:
    path, _, name = hook.target.rpartition(".")
    owner = pkgutil.resolve_name(path)
    original = getattr(owner, name)
    if hasattr(original, "_burn_telemetry"):
        return
    signature = inspect.signature(original)
    if not set(hook.arguments) <= set(signature.parameters):
        raise TypeError(f"{name} does not take {', '.join(hook.arguments)}")

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()

        def call(**changes: Any) -> Any:
            bound.arguments.update(changes)
            return original(*bound.args, **bound.kwargs)

        return hook.function(call, *(bound.arguments[key] for key in hook.arguments))

    wrapper._burn_telemetry = True  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)


@contextlib.contextmanager
def _or_without(hook: Hook) -> Iterator[None]:
    """Only a mistake in the config may stop the app."""
    try:
        yield
    except HydraException:
        raise
    except ConfigError as error:
        raise CompactConfigError(f"burn-telemetry: {error}") from None
    except Exception as error:
        _give_up(hook, error)


def _give_up(hook: Hook, error: Exception) -> None:
    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    _notices.warn(hook, f"going on without {hook.purpose} (Hydra {hydra.__version__}, {cause})")


def _parse_rule(call: Any, text: str) -> Any:
    return call(s=quote_home(text))


def _create_defaults_list(call: Any, repo: Any, overrides: Any) -> Any:
    try:
        return defaults.build(lambda chosen: call(overrides_list=chosen), repo, overrides)
    except (AttributeError, TypeError) as error:
        result = call(overrides_list=overrides)  # raises again if the error was not ours
        _give_up(_DEFAULTS, error)
        return result


def _run_job(call: Any, task_function: Any, config: DictConfig) -> Any:
    """A single run. Launchers call Hydra's function directly."""
    with _or_without(_RUN):
        if not detect().rank:
            warn_of_secrets(config)
            nodes.warn_of_unchosen(config, overrides_of(config))
        nodes.check(config)
        template.fill(config, "auto")
    return call(task_function=Task(task_function))


def _instantiate_sweeper(call: Any, hydra_context: Any, config: DictConfig) -> Any:
    sweeper = call()
    with _or_without(_SWEEPER):
        if not detect().rank:
            warn_of_secrets(config)
        sweep = _sweep_of(config, hydra_context)
        sweep.sweeper = sweeper
        sweeper.sweep = functools.partial(sweep.run, sweeper.sweep)
    return sweeper


def _instantiate_launcher(
    call: Any, hydra_context: Any, task_function: Any, config: DictConfig
) -> Any:
    launcher = call(task_function=Task(task_function))
    with _or_without(_LAUNCHER):
        launcher.launch = _Launch(launcher, _sweep_of(config, hydra_context).prepare)
    return launcher


class _Launch:
    """A launcher's `launch`, which is where the jobs of any sweeper are known."""

    def __init__(self, launcher: Any, prepare: Callable[[Batch, int], None]) -> None:
        self._launcher = launcher
        self._launch = launcher.launch
        self._prepare = prepare

    def __call__(self, job_overrides: Batch, initial_job_idx: int, *args: Any, **kw: Any) -> Any:
        with _or_without(_LAUNCHER):
            self._prepare(job_overrides, initial_job_idx)
        return self._launch(job_overrides, initial_job_idx, *args, **kw)

    def __reduce__(self) -> tuple[Any, ...]:
        # submitit sends the launcher with each job; there the method is the class's own again.
        return getattr, (self._launcher, "launch")


def _sweep_of(config: DictConfig, hydra_context: Any) -> Multirun:
    from burn_telemetry._hydra.multirun import Multirun

    global _sweep
    if _sweep is None or _sweep.config is not config:
        _sweep = Multirun(config, hydra_context.config_loader)
    return _sweep


_PARSER = Hook(
    "hydra.core.override_parser.overrides_parser:OverridesParser.parse_rule",
    ("s",),
    _parse_rule,
    "an unquoted ~ in overrides",
)
_DEFAULTS = Hook(
    "hydra._internal.config_loader_impl.create_defaults_list",
    ("repo", "overrides_list"),
    _create_defaults_list,
    "the typed `telemetry` node, and the app's own values winning over those of `logger` options",
)
_RUN = Hook(
    "hydra._internal.hydra.run_job",
    ("task_function", "config"),
    _run_job,
    "the checks before the job, and perhaps closing a run that has no `with`",
)
_SWEEPER = Hook(
    "hydra.core.plugins:Plugins.instantiate_sweeper",
    ("hydra_context", "config"),
    _instantiate_sweeper,
    "the leaderboard",
)
_LAUNCHER = Hook(
    "hydra.core.plugins:Plugins.instantiate_launcher",
    ("hydra_context", "task_function", "config"),
    _instantiate_launcher,
    "the sweep's names and plan, and perhaps closing a run that has no `with`",
)
HOOKS = (_PARSER, _DEFAULTS, _RUN, _SWEEPER, _LAUNCHER)
