"""`torch.compile` compiles the user's code as it would without us, and never compiles ours."""

import contextlib
import logging
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import burn_telemetry as bt
from tests.programs import python

pytestmark = pytest.mark.slow

PACKAGE = str(Path(bt.__file__).parent)


@pytest.fixture
def compiler(monkeypatch):
    """A backend that notes the size of each graph. Looking at a frame of ours fails the test."""
    from torch._dynamo import convert_frame

    graphs, ours, real = [], [], convert_frame._compile

    def backend(graph, inputs):
        graphs.append(sum(node.op.startswith("call") for node in graph.graph.nodes))
        return graph.forward

    def noting(code, *args, **options):
        if code.co_filename.startswith(PACKAGE):
            ours.append(code.co_name)
        return real(code, *args, **options)

    monkeypatch.setattr(convert_frame, "_compile", noting)
    torch.compiler.reset()
    yield SimpleNamespace(
        graphs=graphs, compile=lambda f, **options: torch.compile(f, backend=backend, **options)
    )
    assert ours == []


@pytest.fixture
def run():
    with bt.Run(dir="run") as run:
        yield run


def values(name, folder="run"):
    return bt.load(folder).series(name).value.tolist()


def test_spans_leave_one_whole_graph(compiler, run):
    @run.span("decorated")
    def inner(x):
        return x.cos()

    def forward(x):
        with run.span("a"), bt.current().span("b"), bt.current(optional=True).span(name="c"):
            x = x.sin()
        x = inner(x)
        for part in run.timed([1, 2], "parts"):
            x = x + part
        return x

    x = torch.ones(3)
    assert torch.equal(compiler.compile(forward, fullgraph=True)(x), x.sin().cos() + 1 + 2)
    assert compiler.graphs == [4]


def test_a_span_around_compiled_code_is_timed(compiler, run):
    step = run.span("step")(compiler.compile(lambda x: x.sin(), fullgraph=True))
    step(torch.ones(3))
    assert compiler.graphs == [1]
    compiler.compile(run.span("within")(lambda x: x.sin().cos()), fullgraph=True)(torch.ones(3))
    assert compiler.graphs == [1, 2]
    run.flush()
    counts = {name: found.count for name, found in bt.load("run").spans().items()}
    assert counts == {"step": 1, "within": 1}


def test_code_that_has_no_run_compiles_whole(compiler):
    nothing = bt.current(optional=True)

    def forward(x):
        with nothing.span("a"), bt.current(optional=True).span("b"):
            return x.sin()

    compiler.compile(forward, fullgraph=True)(torch.ones(3))
    assert compiler.graphs == [1]


@pytest.mark.parametrize("phase", ["span", "nothing"])
def test_log_and_update_are_one_graph_break_each(compiler, run, phase):
    phase = run.span if phase == "span" else lambda _: contextlib.nullcontext()

    @compiler.compile
    def step(x):
        with phase("step"):
            loss = x.pow(2).mean()
            run.log({"loss": loss, "image": bt.Image(x.reshape(2, 2))})
            run.update("twice", loss * 2)
            return loss + 1

    assert [step(torch.full((4,), float(n))).item() for n in range(12)][-1] == 122
    run.report()
    assert compiler.graphs == [3, 1, 1]
    assert values("loss") == [n * n for n in range(12)]
    assert values("twice") == [pytest.approx(2 * 506 / 12)]


def test_compiled_code_logs_to_whichever_run_is_current(compiler):
    @compiler.compile
    def step(x):
        run = bt.current()
        run.log({"loss": x.sum()})
        bt.current().update("mean", x.mean())
        return x + 1

    for size in (1.0, 2.0):
        with bt.Run(dir=f"run{size}") as run:
            step(torch.full((2,), size))
            run.report()
        assert bt.load(f"run{size}").last == {"loss": 2 * size, "mean": size}
    assert compiler.graphs == [1, 1, 1]


def test_a_frame_that_is_left_uncompiled_does_not_get_ours_compiled(compiler, run):
    from burn_telemetry.integrations.logging import TelemetryHandler

    logger = logging.Logger("app")
    logger.addHandler(TelemetryHandler())

    @compiler.compile
    def epoch(x):
        for item in run.timed(iter([x, x]), "data"):
            torch._dynamo.graph_break()  # in a loop, it makes Dynamo give the function up
            with run.span("step"):
                bt.current().log({"loss": item.sum()})
                logger.warning("%s", item)

    epoch(torch.ones(3))
    assert values("loss") == [3.0, 3.0]


@pytest.mark.parametrize("automatic", [True, False])
def test_under_lightning(compiler, run, automatic):
    import lightning

    from burn_telemetry.integrations.lightning import TelemetryLogger

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.automatic_optimization = torch.nn.Linear(2, 1), automatic

        def training_step(self, batch, index):
            with self.logger.experiment.span("net"):
                loss = self.net(batch).pow(2).mean()
            self.logger.experiment.log({"a": loss}, 0)
            self.logger.log_metrics({"b": loss})
            if not automatic:
                self.manual_backward(loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(
        logger=TelemetryLogger(checkpoints="none"),
        max_epochs=1,
        log_every_n_steps=1,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(compiler.compile(Model()), torch.utils.data.DataLoader(torch.ones(3, 2)))
    assert compiler.graphs[0] == 3
    assert len(values("a")) == 3
    assert values("a") == values("b")


TORCH_COMES_LATER = """
import sys
import burn_telemetry as bt

with bt.Run(dir="run") as run:
    run.log({"loss": 0.0})
    assert "torch" not in sys.modules
    import torch
    from torch._dynamo.utils import counters

    @torch.compile(backend="eager")
    def step(x):
        run.log({"loss": x.sum()})
        return x * 2

    step(torch.ones(2))
print("frames", counters["frames"]["total"])
"""


def test_torch_may_be_imported_after_the_run_has_opened():
    assert "frames 2\n" in python("-c", TORCH_COMES_LATER)
    assert values("loss") == [0.0, 2.0]
