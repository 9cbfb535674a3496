"""Every replacement of code that is not ours, apart from Hydra's, each with its reason."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from functools import partial
from typing import Any

Undo = Callable[[], None]

_ABSENT = object()


def hook_writes(stream: Any, hook: Callable[[Callable[[str], int], str], int]) -> Undo:
    """Sends `stream.write(text)` through `hook(write, text)`, while the console shows its panel.

    The panel must be erased before the program prints. Replacing `sys.stdout` would miss logging
    handlers and tqdm, which hold the stream already.
    """
    return _replace(vars(stream), "write", partial(hook, stream.write))


def keep_subprocesses_in_group() -> None:
    """Makes `Popen` ignore `start_new_session`, in a subprocess of ours and never in the training.

    W&B's service would leave the process group, outlive a kill, and race with a later `sync`.
    """
    start: Any = subprocess.Popen.__init__

    def start_in_group(*args: Any, **options: Any) -> None:
        options.pop("start_new_session", None)
        start(*args, **options)

    subprocess.Popen.__init__ = start_in_group  # type: ignore[method-assign]


def _replace(namespace: dict[str, Any], name: str, replacement: object) -> Undo:
    original = namespace.get(name, _ABSENT)
    namespace[name] = replacement

    def undo() -> None:
        if namespace.get(name) is not replacement:
            return  # someone has wrapped ours since, so it stays and passes calls on
        if original is _ABSENT:
            del namespace[name]
        else:
            namespace[name] = original

    return undo
