"""`burn-telemetry check`."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._cli.trial import RUN_NAME, Compose, Trial
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.terminal import Terminal, line
from burn_telemetry._delivery.secrets import options_redactor
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.output_files import unwritable
from burn_telemetry._health.system_metrics import SystemSampler
from burn_telemetry._hydra.compose import compose_logging, is_missing_config
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.formatting import byte_size
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._remote.syncing import try_store

_TIMEOUT = 30.0
_LEAST_ROOM = 100_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides", nargs="*", metavar="OVERRIDE", help="as for the app, such as logger=otel+rerun"
    )
    parser.add_argument(
        "--config-dir", metavar="DIR", help="your app's config folder, for its own logger options"
    )
    parser.add_argument(
        "--config-name",
        metavar="NAME",
        help="your app's primary config in that folder, to try it as a job would compose it",
    )
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file to import first, for configs in the ConfigStore and resolvers",
    )
    parser.add_argument(
        "--timeout",
        type=viewing.positive(float),
        default=_TIMEOUT,
        metavar="SECONDS",
        help=f"how long the destinations get, all at the same time (default: {_TIMEOUT:g})",
    )
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.config_name and not (args.config_dir or args.modules):
        args.parser.error("--config-name needs --config-dir, or --import for the ConfigStore")
    sys.path.append(os.getcwd())  # where the training script finds the user's own classes
    if args.config_dir:
        sys.path.append(str(Path(os.path.expanduser(args.config_dir)).absolute().parent))
    compose = partial(_compose, args.modules, args.overrides, args.config_dir, args.config_name)
    destinations, settings = compose()
    redactor = options_redactor(destinations, settings.redact)
    found = {"telemetry": _own_problems(settings)}
    found |= _try_all(destinations, settings, args.timeout, compose)
    if settings.remote:
        found["telemetry.remote"] = try_store(settings.remote)
    found = {name: [redactor.text(text) for text in problems] for name, problems in found.items()}
    if args.json:
        viewing.print_json([{"name": n, "ok": not p, "problems": p} for n, p in found.items()])
    else:
        Terminal().show(_lines(found))
    return int(any(found.values()))


def _import(module: str) -> None:
    if module.endswith(".py"):
        path = Path(os.path.expanduser(module)).absolute()
        sys.path.insert(0, str(path.parent))
        module = path.stem
    # A script that calls its `main()` unguarded must not train: Hydra exits at this flag.
    argv, sys.argv = sys.argv, [module, "--version"]
    try:
        # By the time of that exit, the module has registered its configs.
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
            importlib.import_module(module)
    except Exception as error:
        raise ConfigError(f"{module} cannot be imported: {type(error).__name__}: {error}") from None
    finally:
        sys.argv = argv


def _compose(
    modules: list[str], overrides: list[str], config_dir: str | None, config_name: str | None
) -> tuple[dict[str, Destination], Telemetry]:
    for module in modules:
        _import(module)
    try:
        return compose_logging(overrides, config_dir, config_name, as_job=True)
    except ConfigError as error:
        if "add --multirun" in str(error):  # Hydra's advice, which does not apply here
            raise ConfigError("check tries one job: give each override a single value") from error
        if is_missing_config(error) and not modules:
            raise ConfigError(
                f"{error}\nIf the app keeps it in the ConfigStore, add --import with the module "
                "that stores it, such as --import train."
            ) from error
        raise


def _own_problems(settings: Telemetry) -> list[str]:
    folder = Path(settings.dir or Path.cwd())
    problems = unwritable(folder)
    if not problems:
        room = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
        if room < _LEAST_ROOM:
            problems.append(f"only {byte_size(room)} are free in {folder}")
    if settings.system_metrics:
        try:
            SystemSampler().close()
        except ConfigError as error:
            problems.append(str(error))
    return problems


def _try_all(
    destinations: Mapping[str, Destination], settings: Telemetry, timeout: float, compose: Compose
) -> dict[str, list[str]]:
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(
            tempfile.TemporaryDirectory(prefix=f"{RUN_NAME}-", ignore_cleanup_errors=True)
        )
        trials = {}
        for key, destination in destinations.items():
            info = RunInfo(
                id=os.urandom(8).hex(),
                name=RUN_NAME,
                dir=Path(tempfile.mkdtemp(dir=root)),
                started=time.time(),
                project=settings.project,
                tags=tuple(settings.tags),
                key=key,
            )
            trials[f"logger.{key}"] = trial = Trial(destination, info, compose)
            stack.callback(trial.end)
        waiting = track(trials.items(), "trying destinations")
        return {name: trial.problems(timeout) for name, trial in waiting}


def _lines(found: Mapping[str, list[str]]) -> list[Text]:
    width, lines = max(map(len, found)), []
    for name, problems in found.items():
        verdict = line("problem  ", "bold red") if problems else line("ok       ", "green")
        for text in problems or [""]:
            lines.append(Text.assemble(verdict, line(f"{name:{width}}  {text}".rstrip())))
    if count := sum(map(len, found.values())):
        return [*lines, line(), line(f"{count} problem{'s' * (count > 1)} found.")]
    if len(found) == 1:
        return [*lines, line(), line("No destination is chosen: add logger=... to try some.")]
    return [*lines, line(), line("Ready to launch.")]
