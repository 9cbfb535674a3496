"""Timing the phases of a step. Every span counts in the totals, and a sample is kept as traces."""

from __future__ import annotations

import functools
import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Generic, TypeVar, cast

from burn_telemetry._capture.entries import check_name
from burn_telemetry._capture.torch_compile import no_span, see_through, traced_as, untraced
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Entry, Span, SpanTotals

MAX_NAMES = 1000
#: So many spans of each name are all kept. After that, one for each 2% more. As many again are
#: kept of those that raise.
KEPT_AT_FIRST = 200
_THINNING = 1.02
#: How many spans inside a sampled one are kept with it.
_ROOM = 64
#: A span is also kept if it takes this many times as long as any of its name before.
_OUTLIER = 1.5
_LONGEST_INTERVAL = 60.0

_Item = TypeVar("_Item")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_clock = time.perf_counter
#: The innermost span of this thread or task.
innermost: ContextVar[OpenSpan | None] = ContextVar("burn_telemetry_span", default=None)


class _Totals:
    __slots__ = ("begun", "count", "due", "errors", "longest", "name", "seconds", "stored")

    def __init__(self, name: str) -> None:
        self.name = name
        #: `count` is of the spans that have ended, and the one begun as number `due` is sampled.
        self.begun = self.count = self.due = self.errors = 0
        self.seconds = self.longest = 0.0
        self.stored = (0, 0.0)


class Spans:
    """`write` stores a record, `step` gives the run's present step, and `hide` takes out secrets.

    With `side`, they run beside the trainer's, so their wall time is not counted again.
    """

    def __init__(
        self,
        write: Callable[[Entry], None],
        step: Callable[[], int],
        hide: Callable[[str], str],
        side: bool,
    ) -> None:
        self._write, self._step, self._hide, self._side = write, step, hide, side
        self._totals: dict[str, _Totals] = {}
        self._born = _clock()
        #: Where the time that the stored totals cover ends, and where the latest span ended.
        self._covered: float | None = None
        self._latest = 0.0
        self._flush_at = self._born + 1.0
        self._once = Once()

    def take_over(self, other: Spans) -> Spans:
        """`other`, which stores its spans here from now on, as decorators already hold it."""
        other._write, other._step = self._write, self._step
        return other

    def span(self, name: str) -> OpenSpan:
        try:
            return OpenSpan(self, self._totals[name])
        except (KeyError, TypeError):
            return OpenSpan(self, self._new_name(check_name(name)))

    def timed(self, iterable: Iterable[_Item], name: str) -> Iterable[_Item]:
        kind = _SizedTimed if isinstance(iterable, Sized) else _Timed
        return kind(iterable, functools.partial(self.span, check_name(name)))

    def flush(self, *, only_if_due: bool = False) -> None:
        """Stores the totals since the last time. The longer the run, the less often it is due."""
        now = _clock()
        if only_if_due and now < self._flush_at:
            return
        self._flush_at = now + min(max(1.0, (now - self._born) / 100), _LONGEST_INTERVAL)
        news = {}
        for totals in list(self._totals.values()):
            before, totals.stored = totals.stored, (totals.count, totals.seconds)
            if totals.stored[0] > before[0]:
                news[totals.name] = (totals.stored[0] - before[0], totals.stored[1] - before[1])
        if news and self._covered is not None:
            seconds = 0.0 if self._side else max(self._latest - self._covered, 0.0)
            self._covered = self._latest
            self._write(SpanTotals(time.time(), self._step(), seconds, news))

    def _new_name(self, name: str) -> _Totals:
        shown = self._hide(name)
        if len(self._totals) >= MAX_NAMES and name not in self._totals:
            self._once.warn(
                "names",
                f"spans have more than {MAX_NAMES} names, so {shown!r} and later ones count as "
                "'other'. Keep numbers such as the step out of a span's name.",
            )
            name = shown = "other"
        # Names that differ only in a secret share their totals.
        return self._totals.setdefault(name, self._totals.setdefault(shown, _Totals(shown)))


@untraced
class OpenSpan:
    """A context manager, or a decorator that makes a span of each call."""

    #: What an adapter knows besides, as fields of the `Span` record.
    details: Mapping[str, Any] = {}
    parent: OpenSpan | None = None
    #: How many more spans the sampled trace that this one belongs to has room for.
    _room: list[int] | None = None
    _kept = False
    _started: float | None = None

    def __init__(self, spans: Spans, totals: _Totals) -> None:
        self._spans, self._totals = spans, totals

    def __enter__(self) -> None:
        self.begin(innermost.get())
        innermost.set(self)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        # Not a stack, as a generator or a framework's hook may end a span from inside another.
        if innermost.get() is self:
            parent = self.parent
            while parent is not None and parent._started is None:
                parent = parent.parent
            innermost.set(parent)
        if kind is None or not issubclass(kind, Exception):
            self.end()
        elif kind is not _Exhausted:
            self.end(error=kind.__name__)

    def __call__(self, function: _Function) -> _Function:
        def timed(*args: Any, **options: Any) -> Any:
            with self._another():
                return function(*args, **options)

        async def awaited(*args: Any, **options: Any) -> Any:
            with self._another():
                return await function(*args, **options)

        wrapper = awaited if inspect.iscoroutinefunction(function) else timed
        see_through(wrapper)
        return cast("_Function", functools.wraps(function)(wrapper))

    @traced_as(lambda self: no_span(self, ""))
    def _another(self) -> OpenSpan:
        return OpenSpan(self._spans, self._totals)

    def begin(self, parent: OpenSpan | None) -> None:
        totals = self._totals
        if parent is not None and (parent._spans is not self._spans or parent is self):
            parent = None
        self.parent, room = parent, parent and parent._room
        totals.begun = number = totals.begun + 1
        if number >= totals.due:
            totals.due = number + 1 if number <= KEPT_AT_FIRST else int(number * _THINNING)
            self._room, self._kept = [_ROOM], True
        elif room and room[0] > 0:
            room[0] -= 1
            self._room, self._kept = room, True
        self._started = _clock()

    def end(self, seconds: float | None = None, error: str | None = None) -> None:
        """`seconds` is how long it took, if that was measured elsewhere."""
        now, spans, totals, started = _clock(), self._spans, self._totals, self._started
        if started is None:
            return
        if seconds is None:
            seconds = now - started
        self._started, spans._latest = None, now
        totals.count += 1
        totals.seconds += seconds
        if error is not None:
            totals.errors += 1
            self._kept |= totals.errors <= KEPT_AT_FIRST
        if seconds > totals.longest:
            self._kept |= seconds > _OUTLIER * totals.longest
            totals.longest = seconds
        if self._kept:
            self._store(now - seconds, seconds, error)
        if now >= spans._flush_at:
            spans.flush()

    def identity(self) -> Mapping[str, Any]:
        """Its ids, made when first needed. They come from the system, to leave `random` alone."""
        if "span_id" not in self.details or "trace_id" not in self.details:
            above = self.parent.identity() if self.parent else {"trace_id": os.urandom(16).hex()}
            own = {"trace_id": above["trace_id"], "parent_id": above.get("span_id")}
            self.details = {"span_id": os.urandom(8).hex(), **own, **self.details}
        return self.details

    def _store(self, started: float, seconds: float, error: str | None) -> None:
        spans = self._spans
        if spans._covered is None:
            spans._covered = started
        ancestor = self.parent
        while ancestor is not None:
            ancestor._kept, ancestor = True, ancestor.parent
        fields = {"time": time.time() - seconds, "error": error, **self.identity()}
        # The same object may be entered again.
        self.details, self._room, self._kept = {}, None, False
        spans._write(Span(step=spans._step(), name=self._totals.name, seconds=seconds, **fields))


class _Exhausted(Exception):
    """The wait that ends an iteration is no span."""


class _Timed(Generic[_Item]):
    def __init__(self, iterable: Iterable[_Item], span: Callable[[], OpenSpan]) -> None:
        self._iterable, self._span = iterable, span
        self._iterator: Iterator[_Item] | None = None

    def __iter__(self) -> Iterator[_Item]:
        items = None
        while True:
            try:
                with self._span():
                    # A DataLoader starts its workers here, which is a part of the first wait.
                    items = iter(self._iterable) if items is None else items
                    try:
                        item = [next(items)]
                    except StopIteration:
                        raise _Exhausted from None
            except _Exhausted:
                return
            # Handed over, so that no batch is held while the next one loads.
            yield item.pop()

    def __next__(self) -> _Item:
        self._iterator = self._iterator or iter(self)
        return next(self._iterator)

    def __getattr__(self, name: str) -> Any:
        """Such as a loader's `sampler` and `dataset`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._iterable, name)


class _SizedTimed(_Timed[_Item]):
    def __len__(self) -> int:
        return len(cast("Sized", self._iterable))
