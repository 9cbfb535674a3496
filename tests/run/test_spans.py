"""`run.span` and `run.timed`, on a clock that the tests move."""

import asyncio
import random
import threading
import weakref
from collections import Counter
from types import SimpleNamespace

import pytest

import burn_telemetry as bt
from burn_telemetry._model.records import Span
from burn_telemetry._run import spans
from tests.probes import Probe, notices, wait_for


class Traces(Probe):
    also_takes = (Span,)

    @property
    def spans(self):
        return [record for record in self.records if isinstance(record, Span)]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.wait = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(spans, "_clock", lambda: clock.now)
    return clock


def totals():
    return {name: (found.count, found.total) for name, found in bt.load("run").spans().items()}


def test_spans_nest_and_add_up(clock):
    traces, before = Traces(), random.getstate()
    with bt.Run([traces], dir="run") as run:

        @run.span("forward")
        def forward(seconds):
            """Its own words."""
            clock.wait(seconds)
            return seconds

        for step in run.timed((clock.wait(0.25) or n for n in range(3)), "data"):
            run.log({"loss": 1.0}, step)
            with run.span("step"):
                assert forward(0.5) == 0.5
                clock.wait(0.25)
    assert totals() == {"data": (3, 0.75), "step": (3, 2.25), "forward": (3, 1.5)}
    assert bt.load("run").spans()["forward"].share == 0.5
    data, inner, outer = traces.spans[-3:]
    assert (inner.name, inner.step, inner.seconds) == ("forward", 2, 0.5)
    assert (inner.parent_id, inner.trace_id) == (outer.span_id, outer.trace_id)
    assert (outer.parent_id, data.parent_id) == (None, None)
    assert len({span.trace_id for span in traces.spans}) == 6
    assert (forward.__doc__, random.getstate()) == ("Its own words.", before)


def test_a_long_run_keeps_exact_totals_whole_traces_and_the_unusual(clock):
    traces = Traces()
    with bt.Run([traces], dir="run") as run:
        for step in range(30_000):
            with run.span("step"):
                for _ in range(2):
                    with run.span("forward"):
                        clock.wait(8.0 if step == 20_001 else 2**-10)
                if step == 25_001:
                    with pytest.raises(MemoryError), run.span("forward"):
                        raise MemoryError
    assert totals()["forward"] == (60_001, 59_998 * 2**-10 + 16)
    assert len(traces.spans) < 2500
    assert [span.error for span in traces.spans if span.error] == ["MemoryError"]
    assert max(span.seconds for span in traces.spans if span.name == "forward") == 8
    children = Counter(span.parent_id for span in traces.spans if span.parent_id)
    assert set(children) == {span.span_id for span in traces.spans if span.name == "step"}
    assert list(children.values()).count(2) > 400


def test_one_long_span_does_not_keep_all_inside_it(clock):
    traces = Traces()
    with bt.Run([traces], dir="run") as run, run.span("training"):
        for _ in run.timed(range(20_000), "data"):
            pass
    assert totals()["data"][0] == 20_000
    assert 200 < len(traces.spans) < 600


def test_threads_and_tasks_have_their_own_parents(clock):
    """The clock stands still, so no span is kept merely for being slower than those before."""
    traces = Traces()
    with bt.Run([traces], dir="run") as run:

        @run.span("task")
        async def task():
            await asyncio.sleep(0)
            with run.span("inside"):
                await asyncio.sleep(0)

        async def both():
            await asyncio.gather(task(), task())

        asyncio.run(both())
        with run.span("main"):
            other = threading.Thread(target=run.span("thread")(int))
            other.start()
            other.join()
    names = {span.span_id: span.name for span in traces.spans}
    pairs = Counter((span.name, names.get(span.parent_id)) for span in traces.spans)
    assert pairs == {
        ("inside", "task"): 2,
        ("task", None): 2,
        ("main", None): 1,
        ("thread", None): 1,
    }


def test_timed_stands_in_for_its_loader_and_holds_no_batch():
    class Batch:
        pass

    class Loader:
        sampler = "its own"

        def __len__(self):
            return 2

        def __iter__(self):
            return (Batch() for _ in range(2))

    with bt.Run(dir="run") as run:
        loader = run.timed(Loader(), "data")
        assert (len(loader), loader.sampler) == (2, "its own")
        assert [len(list(loader)) for _ in range(2)] == [2, 2]
        batch = weakref.ref(next(loader))
        assert batch() is None
        assert not hasattr(run.timed(iter([]), "data"), "__len__")
    assert totals()["data"][0] == 5


def test_totals_are_stored_while_the_run_hangs(clock):
    with bt.Run(dir="run") as run:
        with run.span("step"):
            clock.wait(0.5)
        clock.wait(1)
        wait_for(lambda: totals() == {"step": (1, 0.5)})


def test_names_are_checked_and_bounded(monkeypatch, caplog):
    monkeypatch.setattr(spans, "MAX_NAMES", 2)
    with bt.Run(dir="run") as run:
        with pytest.raises(TypeError, match="a name must be a string"):
            run.span([])
        for step in range(5):
            with run.span(f"step {step}"):
                pass
    assert {name: count for name, (count, _) in totals().items()} == {
        "step 0": 1,
        "step 1": 1,
        "other": 3,
    }
    assert len(notices(caplog)) == 1


def test_a_span_may_outlive_its_run():
    run = bt.Run(dir="run")
    with run.span("all"):
        run.close()
    assert (bt.load("run").status, totals()) == ("finished", {})


def test_a_secret_in_a_name_is_hidden(clock):
    keys = {"api_key": "made-up-first", "password": "made-up-second"}
    with bt.Run(dir="run", config=keys) as run:
        for key in keys.values():
            with run.span(f"fetch {key}"):
                clock.wait(1)
    assert {n: each.count for n, each in bt.load("run").spans().items()} == {"fetch ***": 2}
    assert not any(b"made-up" in path.read_bytes() for path in run.dir.rglob("*.*"))
