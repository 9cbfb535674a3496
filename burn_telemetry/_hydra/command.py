"""What Hydra was asked on the command line, which it does not put in the config."""

from __future__ import annotations

import argparse
import functools
import re
import sys
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig

from burn_telemetry._hydra.overrides import key_of, overrides_of
from burn_telemetry._hydra.site import redactor_for

_CONFIG_FLAGS = {"-cp": "--config-path", "-cn": "--config-name", "-cd": "--config-dir"}
#: Hydra's own settings that can change what a job computes.
_FOR_THE_JOB = ("hydra.searchpath", "hydra.job.chdir", "hydra.job.env_")


def arguments() -> argparse.Namespace:
    """`config_path`, `config_name`, `config_dir`, `cfg` and `experimental_rerun`."""
    return _parse(tuple(sys.argv[1:]))


def launch_facts(config: DictConfig) -> dict[str, Any]:
    """The words that go before a job's overrides to run it again, and the folder to do that in."""
    own = [line for line in overrides_of(config, "hydra") if key_of(line).startswith(_FOR_THE_JOB)]
    flags = redactor_for(config).command([*_config_flags(), *own])
    return {"program": _program(), "cwd": config.hydra.runtime.cwd, "flags": flags}


def sweep_command(config: DictConfig, folder: Path) -> list[str]:
    """The command that launches this sweep into `folder`, without its secrets."""
    replaced = ("hydra.mode", "hydra.sweep.dir", "telemetry.skip_finished")
    lines = overrides_of(config) + overrides_of(config, "hydra")
    kept = redactor_for(config).command(line for line in lines if key_of(line) not in replaced)
    where = str(folder)
    if not re.fullmatch(r"[\w/.-]+", where, re.ASCII):
        where = QuotedString(where, Quote.single).with_quotes()
    return [*_program(), *_config_flags(), "-m", *kept, f"hydra.sweep.dir={where}"]


@functools.lru_cache(maxsize=1)
def _parse(words: tuple[str, ...]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False)
    parser.error = _refuse  # type: ignore[assignment, method-assign]
    for flags in (*_CONFIG_FLAGS.items(), ("-c", "--cfg"), ("--experimental-rerun",)):
        parser.add_argument(*flags)
    try:
        return parser.parse_known_args(words)[0]
    except ValueError:  # the program is not started by `hydra.main`, and has flags of its own
        return parser.parse_args([])


def _refuse(message: str) -> None:
    raise ValueError(message)


def _config_flags() -> list[str]:
    given = vars(arguments())
    pairs = ((short, given[long[2:].replace("-", "_")]) for short, long in _CONFIG_FLAGS.items())
    return [word for pair in pairs if pair[1] is not None for word in pair]


def _program() -> list[str]:
    script = sys.argv[0] if sys.argv else ""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec is not None and spec.origin == script:
        return ["python", "-m", spec.name.removesuffix(".__main__")]
    return ["python", script] if script.endswith(".py") else [script]
