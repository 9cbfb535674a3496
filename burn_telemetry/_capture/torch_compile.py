"""Keeping `torch.compile` out of our code, without importing torch or slowing any call.

`torch.compiler.disable` needs torch, and wraps each call. What it does comes down to two marks,
which are set here instead: an attribute that stops Dynamo from tracing into a function, and a flag
on the code object that stops it from compiling the function, or anything below it, on its own.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

_Marked = TypeVar("_Marked")

#: Code that gets its flag once torch is imported, and whether that covers what the code calls.
_unflagged: dict[CodeType, bool] = {}


def untraced(target: _Marked) -> _Marked:
    """Makes a call from compiled code a graph break. On a class, it marks each method."""
    members = vars(target).values() if isinstance(target, type) else [target]
    for member in members:
        # A graph break at a property would leave the whole calling function uncompiled.
        function: Any = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function):
            _flag(function.__code__, with_callees=True)
            if function is member and not hasattr(function, "_torchdynamo_inline"):
                vars(function)["_torchdynamo_disable"] = True
    return target


def see_through(wrapper: Callable[..., Any]) -> None:
    """For our wrapper of a user's function: compiling it compiles that function instead."""
    _flag(wrapper.__code__, with_callees=False)


def traced_as(stand_in: Callable[..., Any]) -> Callable[[_Marked], _Marked]:
    """Has `torch.compile` trace `stand_in` in place of the function, so there is no graph break.

    The two must have the same parameters and defaults, as Dynamo's guards mix them up.
    """

    def mark(function: _Marked) -> _Marked:
        vars(function)["_torchdynamo_inline"] = stand_in
        return function

    return mark


def no_span(run: object, name: str) -> contextlib.nullcontext[None]:
    """What a span is in compiled code. Dynamo can resume inside this one after a graph break."""
    return contextlib.nullcontext()


def no_timing(run: object, iterable: _Marked, name: str) -> _Marked:
    return iterable


class _ImportWatch:
    """For a program that imports torch after us. It finds no module itself."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "torch._dynamo":
            _set_flags()


def _flag(code: CodeType, *, with_callees: bool) -> None:
    _unflagged[code] = with_callees
    if hasattr(sys.modules.get("torch"), "_C"):
        _set_flags()
    elif _ImportWatch not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWatch)


def _set_flags() -> None:
    with contextlib.suppress(AttributeError, KeyError):  # the flags are new in torch 2.7
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skip, as_usual = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        while _unflagged:
            code, with_callees = _unflagged.popitem()
            strategy = frames._FrameExecStrategy(skip, skip if with_callees else as_usual)
            frames.set_code_exec_strategy(code, strategy)


class DeferredRun:
    """Stands for the run in compiled code that looks it up, as with `bt.current()`.

    The lookup, `find(*args, **options)`, is put off until a method is called. So it costs no graph
    break of its own, and the compiled code serves later runs too.
    """

    span, timed = no_span, no_timing

    def __init__(self, find: Callable[..., Any], *args: Any, **options: Any) -> None:
        self._find = functools.partial(find, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("name", "id", "dir", "destinations"):
            return _attribute(self._find, name)
        # Not a bound method, which Dynamo could not rebuild at the graph break.
        return functools.partial(_call, self._find, name)


@untraced
def _attribute(find: Callable[[], Any], name: str) -> Any:
    return getattr(find(), name)


@untraced
def _call(find: Callable[[], Any], name: str, /, *args: Any, **options: Any) -> Any:
    return getattr(find(), name)(*args, **options)
