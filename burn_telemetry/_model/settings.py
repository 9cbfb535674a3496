"""The options of a run itself: the `telemetry` node, and the keywords of `Run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.metrics import check_metrics
from burn_telemetry._model.options import check_options, option, require_positive

DETECTORS = ("non_finite", "stall", "died", "delivery")


@dataclass(kw_only=True)
class Telemetry:
    """Options of the run as a whole. Times are seconds."""

    project: str | None = option(None, "The project that backends file the run under.")
    name: str | None = option(None, "The run's name. Under Hydra the default is `${run_name:}`.")
    id: str | None = option(
        None,
        "Says which run this is: starts with the same id are one run, whatever their folder, host "
        "or code. In a multirun it names the sweep.",
    )
    dir: str | Path | None = option(
        None, "The run's folder. Default: the job's output folder, or `runs/<name>` without Hydra."
    )
    tags: Sequence[str] = option((), "Labels for the run.")
    resume: Literal["auto", "never", "always"] = option(
        "auto",
        "`auto` continues the unfinished run of a requeued or restarted job. `always` continues "
        "the folder's latest run even if it finished or the config changed.",
    )
    close_timeout: float = option(
        10.0,
        "How long `close` waits, for all of them together, on destinations that make no progress. "
        "After a signal it bounds the whole close.",
    )
    redact: Sequence[str] = option((), "Globs for more config keys whose values are secret.")
    strict: bool = option(False, "Raise on a destination's failure or a value that is skipped.")
    system_metrics: float | None = option(
        None, "Log CPU, memory and GPU use under `system/` at this interval."
    )
    process_hooks: bool = option(
        True,
        "Watch signals and exits, to store the true status. With `false` they are left wholly to "
        "the app, and only `with`, `close` and the end of a Hydra job close the run.",
    )
    detectors: Sequence[str] = option(DETECTORS, "The incidents that give an alert.")
    stall_after: float | None = option(
        None, "The time without a step that counts as a stall. Default: learned from the pace."
    )
    non_finite_after: int | None = option(
        None,
        "How many NaN or infinite points in a row give an alert. Default: 1 NaN or 3 infinities "
        "for a loss, 30 for a gradient or norm, else 3.",
    )
    capture_output: bool = option(
        False, "Keep the end of stdout and stderr, native output included, for `why`."
    )
    objective: str | None = option(None, "The metric that rankings use when none is given.")
    metrics: Mapping[str, Mapping[str, Any]] = option(
        {},
        "The keywords of `run.define` by metric name or glob, as in `val/accuracy: {goal: max}`. "
        "A call in code wins.",
    )
    keep_artifacts: Mapping[str, int] = option(
        {},
        "How many of the latest checkpoints to keep, by glob on their names. One that an alias "
        "names is never removed.",
    )
    save_code: Literal["changes", "all", "none"] = option(
        "changes",
        "What is stored of code that is not committed: changes to tracked files and the untracked "
        "modules that are imported, with `all` every untracked source file, or `none`.",
    )
    attach: str | Path | None = option(
        None,
        "The folder or URL of a run to add values to, as `bt.attach` does, instead of opening one.",
        or_url=True,
    )
    remote: str | None = option(
        None, "A URL such as `s3://bucket/runs`, below which runs and sweeps are mirrored."
    )
    remote_interval: float = option(30.0, "The time between two uploads to `remote`.")

    def __post_init__(self) -> None:
        if isinstance(self.metrics, Mapping):
            self.metrics = check_metrics(self.metrics)
        check_options(self)
        require_positive(self, "system_metrics", "stall_after", "non_finite_after")
        require_positive(self, "remote_interval")
        if unknown := set(self.detectors) - set(DETECTORS):
            raise ConfigError(f"detectors cannot hold {min(unknown)!r}: use {', '.join(DETECTORS)}")
        for glob, count in self.keep_artifacts.items():
            if count < 1:
                raise ConfigError(f"keep_artifacts must keep 1 or more of {glob!r}, not {count}")
        if not self.close_timeout >= 0:
            raise ConfigError(f"close_timeout must be 0 or more, not {self.close_timeout}")
