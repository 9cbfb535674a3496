"""In place of `import wandb`: `from burn_telemetry.integrations import wandb`, and nothing else.

The calls go to the open run, or open one. What has no counterpart only gives one notice.
"""

from __future__ import annotations

import dataclasses
import enum
import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from burn_telemetry._capture.torch_compile import untraced
from burn_telemetry._destinations.wandb import Wandb
from burn_telemetry._model.naming import fresh_name, path_part
from burn_telemetry._model.notices import warn
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run as _OurRun
from burn_telemetry.integrations import _stand_ins
from burn_telemetry.integrations._stand_ins import Destinations
from burn_telemetry.integrations.wandb import _errors as errors
from burn_telemetry.integrations.wandb._config import settings_of
from burn_telemetry.integrations.wandb._earlier import stored_run
from burn_telemetry.integrations.wandb._errors import CommError, Error, UsageError
from burn_telemetry.integrations.wandb._files import Artifact
from burn_telemetry.integrations.wandb._run import Run
from burn_telemetry.integrations.wandb._values import (
    Audio,
    Histogram,
    Html,
    Image,
    Table,
    Video,
    plot,
)

__all__ = [
    "AlertLevel",
    "Artifact",
    "Audio",
    "CommError",
    "Error",
    "Histogram",
    "Html",
    "Image",
    "Run",
    "Settings",
    "Table",
    "UsageError",
    "Video",
    "errors",
    "finish",
    "init",
    "log",
    "login",
    "plot",
    "util",
]
#: The release of W&B whose calls these follow, for apps that check it.
__version__ = "0.32.0"

#: What `wandb.<name>` hands on to the run.
_OF_THE_RUN = {
    *("config", "summary", "define_metric", "save", "watch", "alert"),
    *("log_artifact", "use_artifact", "log_model", "mark_preempting"),
}
_VARIABLES = {
    **{key: f"WANDB_{key.upper()}" for key in ("project", "entity", "name", "mode", "dir")},
    **{key: f"WANDB_{key.upper()}" for key in ("notes", "resume", "job_type")},
    "id": "WANDB_RUN_ID",
    "group": "WANDB_RUN_GROUP",
}

_current: Run | None = None


class AlertLevel(enum.Enum):
    """The levels of `wandb.alert`: `INFO`, `WARN` and `ERROR`."""

    INFO, WARN, ERROR = "INFO", "WARN", "ERROR"


class Settings(SimpleNamespace):
    """Takes any keyword. Only `mode` means something here."""


def init(
    *,
    config: Any = None,
    tags: Iterable[str] | None = None,
    reinit: bool | str | None = None,
    settings: Any = None,
    **options: Any,
) -> Run:
    """Joins the open run, or opens one. In a Hydra job that run follows `logger=`.

    Args:
        config: The settings. Those that differ from the job's config are stored as parameters.
        tags: Labels for the run.
        reinit: `True` finishes the run of an earlier call, and "create_new" opens one beside it.
        settings: Only its `mode` is used.
        **options: W&B's other keywords. `project`, `name`, `notes`, `dir`, `id`, `resume` and
            `mode="disabled"` keep their meaning. `entity`, `group`, `job_type` and `mode` go to
            `logger=wandb`. The rest is not needed here.

    Example:
        >>> run = wandb.init(project="digits", config={"lr": 0.1})
        >>> wandb.log({"loss": 0.5})
        >>> wandb.finish()
    """
    global _current
    earlier = _active()
    if earlier is not None and reinit in (True, "finish_previous"):
        earlier.finish()
    elif earlier is not None and reinit != "create_new":
        earlier.config.update(config)
        return earlier
    given: dict[str, Any] = {key: os.environ.get(name) for key, name in _VARIABLES.items()}
    given["mode"] = settings_of(settings).get("mode") or given["mode"]
    given |= {key: value for key, value in options.items() if value is not None}
    listed = os.environ.get("WANDB_TAGS", "").split(",") if tags is None else tags
    given["tags"] = [str(tag) for tag in ([listed] if isinstance(listed, str) else listed) if tag]
    values = _chosen(settings_of(config), given)
    run = Run(_our_run(values, given, beside=reinit == "create_new"), given)
    run.config.update(values)
    if given["resume"] == "must" and not (run.resumed or run.disabled):
        warn(
            f"resume='must' found no run with the id {given['id']!r} to continue, so the values go "
            f"to the run in {run.run.dir}. Start from the folder in which that run was started."
        )
    if given["notes"]:
        run.notes = given["notes"]
    if reinit != "create_new" or earlier is None:
        _current = run
    return run


@untraced
def log(
    data: Mapping[str, Any], step: Any = None, commit: bool | None = None, sync: Any = None
) -> None:
    """Logs to the open run, or opens one.

    Args:
        data: The values by name.
        step: By default, the run's present step.
        commit: Whether the step is complete, as in W&B.
        sync: It has no effect.
    """
    (_active() or init()).log(data, step, commit)


def finish(exit_code: int | None = None, quiet: Any = None) -> None:
    """Finishes the run of `init`.

    Args:
        exit_code: Any other than 0 says that the run failed.
        quiet: It has no effect.
    """
    if (run := _active()) is not None:
        run.finish(exit_code)


def login(*args: Any, **options: Any) -> bool:
    """There is no account. `logger=wandb` takes its key from `WANDB_API_KEY` or `wandb login`.

    Args:
        *args: They have no effect.
        **options: They have no effect.
    """
    return True


join, require, setup, teardown, unwatch = finish, login, login, login, login


class _Package:
    """`wandb.sdk.data_types.video` and the like, in which every name leads back here."""

    @staticmethod
    def generate_id(length: int = 8) -> str:
        return secrets.token_hex(length)[:length]

    def __getattr__(self, name: str) -> Any:
        if name in ("Run", "RunDisabled", *__all__) and name[0].isupper():
            return globals().get(name, Run)
        return self if name.islower() and name[0] != "_" else _stand_ins.absent("wandb.sdk", name)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return _stand_ins.Absent("a function in wandb.sdk or wandb.util")()


sdk = util = data_types = wandb_run = wandb_sdk = _Package()


def __getattr__(name: str) -> Any:
    if name == "run":
        return _active()
    if name in _OF_THE_RUN:
        return getattr(_active() or init(), name)
    return _stand_ins.absent("wandb", name)


def _active() -> Run | None:
    return _current if _current is not None and _current.is_open else None


def _chosen(config: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    only, but = given.get("config_include_keys"), given.get("config_exclude_keys") or ()
    return {k: v for k, v in config.items() if k not in but and (not only or k in only)}


def _our_run(config: Mapping[str, Any], given: Mapping[str, Any], *, beside: bool) -> _OurRun:
    if given["mode"] == "disabled":
        return internal.NO_RUN
    if not beside and (run := _stand_ins.open_run()) is not None:
        if given["tags"]:
            internal.label(run, tag=given["tags"])
        return _stand_ins.hold(run, opened=False)
    run_id = given["id"] and str(given["id"])
    goes_on = given["resume"] not in (None, False, "never")
    options = {"project": given["project"] and str(given["project"]), "tags": given["tags"]}
    if run_id and goes_on:
        options |= {"id": run_id, "resume": "always"}
    if _stand_ins.in_hydra_job():
        from burn_telemetry._hydra.start import is_id_free  # a plain script need not load Hydra

        is_taken = bool(run_id) and not goes_on and not is_id_free(run_id)
        options["id"] = None if is_taken else run_id
        run = _stand_ins.start_in_job(options, lambda found, _: _addressed(found, given))
        if is_taken and not internal.is_continued(run):
            warn(
                f"an earlier run has the id {run_id!r}, so this one has {run.id!r}. To continue "
                "the earlier one, pass resume='allow'."
            )
    else:
        name = str(given["name"] or run_id or "") or None
        folder = given["dir"] and Path(given["dir"], "runs", path_part(name or fresh_name()))
        options = {"id": run_id, "resume": "auto" if goes_on else "never"} | options
        parents = [Path(given["dir"] or "", "runs"), Path("runs")]
        if run_id and goes_on and (earlier := stored_run(run_id, dict.fromkeys(parents))):
            # As in W&B, what this call leaves out stays as it was.
            folder, config = earlier.info.dir, {**earlier.info.config, **config}
            options["project"] = options["project"] or earlier.info.project
            options["tags"] = list(dict.fromkeys([*earlier.info.tags, *given["tags"]]))
        run = _OurRun((), folder or None, name, config, **options)
    return _stand_ins.hold(run, opened=True)


def _addressed(destinations: Destinations, given: Mapping[str, Any]) -> Destinations:
    """`logger=wandb` goes where the app's own call would have, unless its config says otherwise."""
    for key, found in destinations.items():
        if isinstance(found, Wandb):
            names = ("entity", "group", "job_type")
            unset = {n: str(given[n]) for n in names if given[n] and getattr(found, n) is None}
            if given["mode"] == "offline" and found.mode is None:
                unset["mode"] = "offline"
            destinations[key] = dataclasses.replace(found, **unset)  # type: ignore[arg-type]
    return destinations
