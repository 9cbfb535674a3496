"""Config keys that say where a training runs or goes on, and nothing about what is trained."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

_RESUME = r"(auto ?)?resum(e|ed|ing)"
#: The words that may follow "restore", unlike those of `restore_best` or `continue_head.units`.
_WHERE = (
    r"(from|at|if|exists|available|on|enabled?|mode|auto|last|latest|run|job|train|training|model"
    r"|weights|optimizer|state|ckpt|checkpoint|snapshot|path|dir|folder|file|name|id|count"
    r"|global|step|epoch|iter\w*)"
)
#: A first step below any other section, as in `ema.start_step`, is part of a schedule.
_WHOLE_TRAINING = (
    r"(train|trainer|training|run|runner|solver|loop|exp|experiment|args|params|config|cfg|common"
    r"|general|state|ckpt|checkpoint)"
)
_GOING_ON = re.compile(
    rf"\b({_RESUME}|restored?|continue|requeued?|restart (from|count))( {_WHERE})*$"
    rf"|^({_WHOLE_TRAINING} )*(start|starting|first|current|global) (step|epoch|iter\w*)$"
)
_ABOUT_RESUMING = re.compile(rf"\b{_RESUME}\b(?! best)")

_NUMBERED_DEVICE = re.compile(r"(cuda|gpu|xpu|npu|hpu|mps|xla)(?::\d+)?")
_ONE_DEVICE = re.compile(r"(cuda |gpu )?(gpu|device)|(gpu|device|cuda) (id|idx|index)")
_DEVICES = re.compile(r"gpus|devices|(gpu|device) (ids|list)|(cuda )?visible (devices|gpus)")
_OF_ONE_LAUNCH = re.compile(
    r"\b(master|dist|distributed|ddp|rdzv|main process) (port|addr|url|endpoint)$"
    r"|(^|\b(slurm|pbs|lsf) )job ?id$|\bwandb (run )?id$"
)
_OUTPUT = re.compile(
    r"\b(out|output|save|log|logging|result|results|work|run|exp|experiment) ?(dir|folder|path)$"
    r"|\b(run|wandb) name$"
)
#: As in `<function collate at 0x7f3a5c1e>`, the text that is stored for an object.
_ADDRESS = re.compile(r"(?<= at )0x[\da-fA-F]+")


def spaced(key: str) -> str:
    """The words of a key in any case style, in small letters."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", key).lower().strip()


def says_where_to_go_on(key: str, value: Any) -> bool:
    """As `resume_from` and `start_epoch` do. `resume_lr` and `ema_start_step` are settings."""
    words = spaced(key)
    is_number = type(value) in (int, float)
    return bool(_GOING_ON.search(words) or (not is_number and _ABOUT_RESUMING.search(words)))


def labels_the_output(key: str) -> bool:
    """As `output_dir` and `run_name` do."""
    return bool(_OUTPUT.search(spaced(key)))


def differ_only_in_place(key: str, values: Sequence[Any]) -> bool:
    """Whether the values only pick other devices of one kind, a launch, or a memory address.

    The number of devices changes the batch, so `devices: 2` and `devices: 8` are two settings.
    """
    if _OF_ONE_LAUNCH.search(spaced(key)):
        return True
    texts = list(map(repr, values))
    if _ADDRESS.search(texts[0]) and len({_ADDRESS.sub("", text) for text in texts}) == 1:
        return True
    kinds = {_devices(key, value) for value in values}
    return len(kinds) == 1 and None not in kinds


def _devices(key: str, value: Any) -> tuple[str, int] | None:
    """The kind and the number of the devices that a value picks, if it picks any."""
    if isinstance(value, str) and (match := _NUMBERED_DEVICE.fullmatch(value)):
        return match[1], 1
    section, _, name = key.rpartition(".")
    name = spaced(name)
    if "resources" in section or not (_ONE_DEVICE.fullmatch(name) or _DEVICES.fullmatch(name)):
        return None
    if not isinstance(value, list):
        if name in ("gpus", "devices") and "," not in str(value):  # a count
            return None
        value = str(value).rstrip(",").split(",")
    are_indices = all(re.fullmatch(r" ?(cuda:)?\d{1,2}", str(each)) for each in value)
    return ("cuda", len(value)) if are_indices else None
