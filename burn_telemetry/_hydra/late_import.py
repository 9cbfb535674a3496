"""A job whose app imports us only inside its function, when Hydra has composed its config."""

from __future__ import annotations

import copy

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, OmegaConf, flag_override

from burn_telemetry._hydra import targets
from burn_telemetry._hydra.config_source import BARE, GROUP
from burn_telemetry._hydra.job import has_hydra, whole_config
from burn_telemetry._hydra.notes import composition_of, notes
from burn_telemetry._hydra.overrides import overrides_of
from burn_telemetry._hydra.reading import peek
from burn_telemetry._model.notices import Once, warn
from burn_telemetry._process.ranks import detect

_ADVICE = "import burn_telemetry at the top of the program, before `main` runs"
_once = Once()


def job_config() -> DictConfig | None:
    """A copy of what Hydra gave the job's function; None outside a job."""
    config = copy.deepcopy(whole_config())
    if config is not None:
        with flag_override(config, ["struct", "readonly"], False):
            del config["hydra"]
    return config


def say_if_sweep_was_missed(whole: DictConfig) -> None:
    """A sweep is planned before its first job runs, which is when such an app imports us."""
    is_multirun = has_hydra(whole) and peek(whole, "hydra.mode") == RunMode.MULTIRUN
    if is_multirun and "sweep" not in notes(whole) and not detect().rank:
        _once.warn(
            "sweep",
            "this sweep began before burn_telemetry was imported, so its runs are not named after "
            f"their values and it gets no leaderboard. To get both, {_ADVICE}.",
        )


def choose_logger(config: DictConfig, whole: DictConfig) -> None:
    """Without our group, Hydra has taken `+logger=a+b` for a plain key. This makes it a choice."""
    if not has_hydra(whole) or GROUP in composition_of(whole).get("choices", ()):
        return
    typed = [line for line in overrides_of(whole) if line.startswith(f"+{GROUP}=")]
    if not typed or not isinstance(targets.get(config, GROUP), str | ListConfig):
        return
    try:
        loader = ConfigLoaderImpl(create_config_search_path(None))
        chosen = loader.load_configuration(BARE, [typed[-1][1:]], RunMode.RUN, from_shell=False)
    except HydraException as error:
        cause = str(error).partition("\n")[0]
        warn(f"{typed[-1]} opens nothing. {cause} For an option of your own, {_ADVICE}.")
        return
    own = targets.get(config, "telemetry")
    with flag_override(config, ["struct", "readonly"], False):
        config[GROUP] = chosen.get(GROUP, {})
        config.telemetry = OmegaConf.merge(chosen.telemetry, own or {})
    notes(config)["composed"] = composition_of(chosen)
