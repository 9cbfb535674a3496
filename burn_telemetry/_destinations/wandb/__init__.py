"""Weights & Biases, online and offline."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.long_calls import while_computing
from burn_telemetry._destinations.wandb import account, wandb_names
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import option
from burn_telemetry._model.versions import require_version
from burn_telemetry.records import Alert, CurveSummary, Record, Retract

if TYPE_CHECKING:
    from burn_telemetry._destinations.wandb.connection import Connection


@dataclass(kw_only=True)
class Wandb(Destination):
    """Sends the run to Weights & Biases. Unset options follow the `WANDB_*` variables.

    Args:
        project: The W&B project. Default: `telemetry.project`.
        entity: The user or team that owns the project.
        mode: Default: `WANDB_MODE`, or online. With no credentials it records offline.
        group: The group of runs. Default: `WANDB_RUN_GROUP`, or the sweep.
        tags: Tags, besides `telemetry.tags` and `WANDB_TAGS`.
        job_type: The kind of job, such as train or eval.
        base_url: Your own W&B server. Default: `WANDB_BASE_URL`.
    """

    project: str | None = option(None, "The W&B project. Default: `telemetry.project`.")
    entity: str | None = option(None, "The user or team that owns the project.")
    mode: Literal["online", "offline", "disabled"] | None = option(
        None, "Default: `WANDB_MODE`, or online. With no credentials it records offline."
    )
    group: str | None = option(None, "The group of runs. Default: `WANDB_RUN_GROUP`, or the sweep.")
    tags: Sequence[str] = option((), "Tags, besides `telemetry.tags` and `WANDB_TAGS`.")
    job_type: str | None = option(None, "The kind of job, such as train or eval.")
    base_url: str | None = option(None, "Your own W&B server. Default: `WANDB_BASE_URL`.")

    requires: ClassVar[Mapping[str, str]] = dict.fromkeys(("wandb", "PIL"), "burn-telemetry[wandb]")
    needs_own_process = True
    also_takes = (Alert, CurveSummary, Retract)
    follows_rewinds = False
    address_options = ("entity", "project", "mode", "base_url")
    project_options = ("project",)
    trial_options: ClassVar[Mapping[str, Any]] = {"mode": "offline"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.project is not None and wandb_names.project(self.project) != self.project:
            raise ConfigError(
                f"Wandb.project cannot be {self.project!r}: W&B takes up to 128 characters, "
                "without / \\ # ? % or : (give a team as `entity`)"
            )
        for tag in self.tags:
            if not 0 < len(tag) <= wandb_names.LONGEST_TAG:
                raise ConfigError(
                    f"Wandb.tags: {tag!r} must have 1 to {wandb_names.LONGEST_TAG} characters"
                )
        if len(self.job_type or "") > wandb_names.LONGEST_JOB_TYPE:
            raise ConfigError(
                f"Wandb.job_type can have {wandb_names.LONGEST_JOB_TYPE} characters at most"
            )
        if self.base_url is not None:
            self.base_url = self.base_url.strip().rstrip("/")
            if not self.base_url.startswith(("http://", "https://")):
                raise ConfigError("Wandb.base_url must start with https:// or http://")
        if self.mode != "disabled":
            require_version("Wandb", "wandb", (0, 21))
        self._connection: Connection | None = None

    def ambient_options(self, environ: Mapping[str, str]) -> Mapping[str, Any]:
        found: dict[str, Any] = account.ambient_settings(environ)
        if found.get("mode") not in ("offline", "disabled"):
            found.pop("mode", None)  # with no credentials, even an online run is recorded offline
        if "project" in found:
            found["project"] = wandb_names.project(found["project"])
        if "job_type" in found:
            found["job_type"] = found["job_type"][: wandb_names.LONGEST_JOB_TYPE]
        found = {name: value for name, value in found.items() if getattr(self, name) is None}
        more_tags = [tag for tag in account.tags_in(environ) if tag not in self.tags]
        return found | ({"tags": [*self.tags, *more_tags]} if more_tags else {})

    def before_open(self, run: RunInfo) -> None:
        account.take_agents_run(run)

    def open(self, run: RunInfo) -> None:
        account.set_environment(account.agents_variables(run), self.base_url)
        with while_computing(run):
            from burn_telemetry._destinations.wandb.connection import Connection

            mode = account.choose_mode(self.mode, run, self.base_url)
        if mode != "disabled":
            self._connection = Connection(self, run, online=mode == "online")

    def write(self, records: Sequence[Record]) -> None:
        if self._connection is not None:
            self._connection.write(records)

    def flush(self) -> None:
        if self._connection is not None:
            self._connection.flush()

    def close(self, status: str) -> None:
        if self._connection is not None and status != "running":
            self._connection.finish(status)

    def diagnose(self) -> Sequence[str]:
        return account.diagnose(self.mode, self.base_url)

    def needs_resync(self, state: Mapping[str, Any]) -> bool:
        return account.can_go_online(self.mode, self.base_url)

    def needs_trust(self, run_dir: Path) -> str | None:
        if self.base_url and self.base_url != account.ambient_server(os.environ):
            return f"it would send your W&B key to {self.base_url}"
        for folder in (run_dir / "wandb", run_dir / ".wandb"):
            if folder.is_symlink():
                return f"{folder} is a link, and W&B would write through it"
            if (folder / "settings").exists():
                return f"{folder / 'settings'} may name a server that would get your W&B key"
        return None
