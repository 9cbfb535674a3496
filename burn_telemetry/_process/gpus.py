"""The GPUs that this process may use, found without starting CUDA, which would break forks."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

_DRIVER, _NODES = Path("/proc/driver/nvidia/gpus"), Path("/dev")


def device(local_rank: int) -> str:
    """The device that this rank would usually take."""
    count = len(gpu_names())
    return f"cuda:{local_rank % count}" if count else "cpu"


def visible_gpus(uuids: Sequence[str]) -> list[int | str]:
    """What `CUDA_VISIBLE_DEVICES` leaves to this process, in CUDA's order.

    A whole GPU is given by its index in `uuids`, which are the machine's in bus order. A MIG slice
    is given by its own UUID, which does not say which GPU it is part of.
    """
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
        return list(range(len(uuids)))
    found: list[int | str] = []
    for entry in map(str.strip, wanted.split(",")):
        matches = [
            index
            for index, uuid in enumerate(uuids)
            if entry == str(index) or (entry.startswith("GPU-") and uuid.startswith(entry))
        ]
        if matches:
            found.append(matches[0])
        elif uuids and entry.startswith("MIG-"):
            found.append(entry)
        else:
            break  # as CUDA does at an entry that names no GPU, such as -1
    return list(dict.fromkeys(found))


def gpu_names() -> list[str]:
    cuda = sys.modules.get("torch.cuda")
    with contextlib.suppress(Exception):  # CUDA is broken, as in a fork: the driver still tells
        if cuda is not None and cuda.is_initialized():
            return [cuda.get_device_name(index) for index in range(cuda.device_count())]
    gpus = _driver_gpus()
    models = [gpu.get("Model", "NVIDIA GPU") for gpu in gpus]
    a_slice = f"{models[0] if len(set(models)) == 1 else 'NVIDIA'} MIG"
    chosen = visible_gpus([gpu.get("GPU UUID", "") for gpu in gpus])
    return [models[gpu] if isinstance(gpu, int) else a_slice for gpu in chosen]


@functools.cache
def _driver_gpus() -> list[dict[str, str]]:
    gpus = []
    with contextlib.suppress(OSError):  # the driver's files are hidden from us
        for file in sorted(_DRIVER.glob("*/information")):
            fields = (line.partition(":") for line in file.read_text(errors="replace").splitlines())
            gpu = {name.strip(): value.strip() for name, _, value in fields}
            # The driver lists all of the host's, also in a container that was given only some.
            if (_NODES / f"nvidia{gpu.get('Device Minor', 'ctl')}").exists():
                gpus.append(gpu)
    return gpus
