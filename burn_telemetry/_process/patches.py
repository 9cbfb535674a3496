"""Every replacement of code that is not ours, apart from Hydra's, each with its reason."""

from __future__ import annotations

import builtins
import copyreg
import importlib
import logging
import pkgutil
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any

from burn_telemetry._capture.torch_compile import untraced

Undo = Callable[[], None]

#: What the functions of `signal` call, so that `from signal import signal` is covered too.
raw_signal: Any = importlib.import_module("_signal")

_ABSENT = object()


def hook_signal_functions(set_handler: Callable[..., Any], get_handler: Callable[..., Any]) -> Undo:
    """Replaces `signal.signal` and `signal.getsignal` while a run is open.

    A chained handler is not enough: one set later would replace it, and Lightning sets up its
    requeue only if it finds no handler.
    """
    undo_set = _replace(vars(raw_signal), "signal", set_handler)
    undo_get = _replace(vars(raw_signal), "getsignal", get_handler)

    def undo() -> None:
        undo_set()
        undo_get()

    return undo


def hook_exits(on_exit: Callable[[SystemExit, FrameType], None]) -> list[Undo]:
    """Wraps `sys.exit`, `exit` and `quit` while a run is open: `atexit` is not told the code."""
    real: Any = sys.exit
    wrapper = _Exit(real, "sys:exit", on_exit)
    undo = [_replace(namespace, name, wrapper) for namespace, name in list(_names_of(real))]
    for name in ("exit", "quit"):
        quitter = getattr(builtins, name, None)
        if type(quitter).__name__ == "Quitter":  # IPython knows its own `exit` by its class
            undo.append(_replace(vars(builtins), name, _Exit(quitter, f"builtins:{name}", on_exit)))

    def reduce(function: Any) -> Any:
        return (wrapper if function is real else function).__reduce__()

    # Pickle refuses a function that is no longer the one of its name.
    reducers: Any = copyreg.dispatch_table
    if BuiltinFunctionType not in reducers:
        undo.append(_replace(reducers, BuiltinFunctionType, reduce))
    return undo


def hook_thread_errors(on_error: Callable[[Any, BaseException], None]) -> Undo:
    """Chains `threading.excepthook` while a run is open: a run fails with the thread it is on."""
    earlier = threading.excepthook

    def excepthook(args: Any) -> None:
        try:
            earlier(args)
        finally:
            on_error(args.thread, args.exc_value)

    return _replace(vars(threading), "excepthook", excepthook)


def hook_log_handlers(on_handled: Callable[[logging.Handler, logging.LogRecord], None]) -> Undo:
    """Wraps `logging.Handler.handle` while a run is open, for the black box.

    A handler of our own would turn `basicConfig` off, miss the loggers that do not propagate, and
    see the text that the filters of the app's handlers take out.
    """
    earlier = logging.Handler.handle

    @untraced
    def handle(handler: logging.Handler, record: logging.LogRecord) -> Any:
        passed: Any = earlier(handler, record)
        if passed:  # from Python 3.12 on, a filter may return another record
            on_handled(handler, passed if isinstance(passed, logging.LogRecord) else record)
        return passed

    def undo() -> None:
        if logging.Handler.handle is handle:
            logging.Handler.handle = earlier  # type: ignore[method-assign]

    logging.Handler.handle = handle  # type: ignore[method-assign, assignment]
    return undo


def add_to_process_config(key: str, value: object) -> None:
    """Adds to multiprocessing's private `_config`, the one thing that it pickles to every child."""
    import multiprocessing

    getattr(multiprocessing.current_process(), "_config", {})[key] = value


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


class _Exit:
    """Tells `on_exit`, and pickles as the function that it wraps."""

    def __init__(self, real: Any, name: str, on_exit: Callable[..., None]) -> None:
        self.__wrapped__, self.__name__ = real, name.partition(":")[2]
        self._name = name
        self._on_exit = on_exit

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.__wrapped__(*args, **kwargs)
        except SystemExit as error:
            self._on_exit(error, sys._getframe(1))
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._name,)


def _names_of(function: object) -> Iterator[tuple[dict[str, Any], str]]:
    """Where `from sys import exit` has put it: in any module, or by any name in a caller's."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy one
            if namespace.get("exit") is function:
                yield namespace, "exit"
    callers = {id(f.f_globals): f.f_globals for f, _ in traceback.walk_stack(sys._getframe())}
    for namespace in callers.values():
        for name, value in list(namespace.items()):
            if value is function:
                yield namespace, name


def _replace(namespace: dict[Any, Any], name: object, replacement: object) -> Undo:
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
