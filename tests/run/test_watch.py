"""`run.watch`, against the norms that a training loop works out by itself."""

import copy
import gc
import pickle
import sys
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from tests.probes import notices
from tests.programs import python


class Net(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.unused = nn.Linear(3, 4), nn.Linear(4, 1), nn.Linear(1, 1)
        self.reentrant = reentrant

    def forward(self, x):
        for layer in (self.first, self.second):
            if self.reentrant is None:
                x = layer(x)
            else:
                x = checkpoint(layer, x.requires_grad_(), use_reentrant=self.reentrant)
        return x.float().pow(2).mean()


@pytest.fixture
def run():
    with bt.Run(dir="run") as run:
        yield run


def curves():
    history = bt.load("run")
    return {name: history.series(name).value.tolist() for name in history.names if "norm/" in name}


def train(model, run=None, scaler=None, accumulate=1, forward=None):
    """Gives the norms after each of six backward passes."""
    optimizer, norms = torch.optim.SGD(model.parameters(), 0.1), {}
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    for step in range(6):
        with torch.autocast("cpu", torch.float16, enabled=scaler.is_enabled()):
            loss = (model if forward is None else forward)(torch.randn(5, 3))
        scaler.scale(loss).backward()
        for name, weight in model.named_parameters():
            norms.setdefault(f"weight_norm/{name}", []).append(weight.norm().item())
            if weight.grad is not None:
                norm = weight.grad.norm().item() / scaler.get_scale()
                norms.setdefault(f"grad_norm/{name}", []).append(norm)
        if (step + 1) % accumulate == 0:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        if run:
            run.log({"loss": loss}, step)
    return norms


@pytest.mark.parametrize(
    "how", ["plain", "accumulate", "scaled", "reentrant", "checkpoint", "compile"]
)
def test_the_norms_are_true_and_training_is_unchanged(run, how):
    def trained(run):
        model = Net({"reentrant": True, "checkpoint": False}.get(how))
        forward = torch.compile(model, backend="aot_eager") if how == "compile" else model
        if run:
            run.watch(forward, every=2)
        scaler = torch.amp.GradScaler("cpu", 256.0, growth_interval=2, enabled=how == "scaled")
        norms = train(model, run, scaler, 2 if how == "accumulate" else 1, forward)
        return norms, torch.get_rng_state().tolist()

    norms, random_state = trained(run)
    assert (norms, random_state) == trained(None)
    assert curves() == {name: pytest.approx(each[1::2]) for name, each in norms.items()}
    history = bt.load("run")
    assert (history.series("grad_norm/first.bias").step.tolist(), history.problems) == (
        [1, 3, 5],
        [],
    )


def test_a_loop_that_logs_before_backward_gets_its_own_steps(run):
    run.watch(model := Net(), every=1)
    for step in (10, 20):
        run.log({"loss": (loss := model(torch.ones(3)))}, step)
        loss.backward()
    assert bt.load("run").series("grad_norm/first.bias").step.tolist() == [10, 20]


def test_the_scale_of_another_models_pass_is_not_taken(run):
    run.watch(model := nn.Linear(4, 1, bias=False), every=1)
    torch.amp.GradScaler("cpu").scale(Net()(torch.ones(3))).backward()
    model(torch.ones(4)).backward()
    assert curves()["grad_norm/weight"] == [2.0]


def test_half_precision_sparse_and_frozen_parameters(run):
    model = nn.ModuleList([nn.Embedding(9, 4, sparse=True), nn.Linear(4, 4, bias=False).half()])
    nn.init.constant_(model[1].weight.requires_grad_(False), 60_000)
    run.watch(model, every=1)
    model[0](torch.tensor([2, 2])).sum().backward()
    found = curves()
    assert (found["grad_norm/0.weight"], found["weight_norm/1.weight"]) == (
        [4.0],
        [pytest.approx(24e4)],
    )
    assert "grad_norm/1.weight" not in found


def test_two_models_stay_apart_and_one_watched_twice_counts_once(run):
    first, second = (nn.Linear(size, 1, bias=False) for size in (1, 4))
    for model in (first, second, first, second):
        run.watch(model, every=1)
    (first(torch.ones(1)) + second(torch.ones(4))).backward()
    found = curves()
    assert (found["grad_norm/weight"], found["grad_norm/model2/weight"]) == ([1.0], [2.0])


def test_a_watched_model_is_copied_saved_and_freed_as_any_other(run):
    model, kept = Net(), Net()
    run.watch(model, every=1)
    run.watch(kept, every=1)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        other(torch.ones(3)).backward()
    weight = weakref.ref(model.first.weight)
    del model
    gc.collect()
    run.close()
    assert not kept.first.weight._post_accumulate_grad_hooks
    assert (weight(), curves()) == (None, {})


def test_wrong_use_is_named(run, caplog):
    with pytest.raises(TypeError, match=r"torch\.nn\.Module, not list"):
        run.watch([Net()])
    with pytest.raises(ValueError, match="every must be 1 or more"):
        run.watch(Net(), every=0)
    run.watch(Net().requires_grad_(False))
    assert "none of its parameters takes gradients" in notices(caplog)[0]


def test_why_names_the_parameters_that_turned_first(run, capsys):
    model, passes = Net(), iter([1.0, 1.0, float("nan"), 1.0, 1.0, 1.0])
    model.second.bias.register_hook(lambda gradient: gradient * next(passes))
    run.watch(model, every=1)
    train(model, run)
    run.close()
    main(["why", "run"])
    shown = " ".join(capsys.readouterr().out.split())
    assert "the gradients of second.bias were the first seen non-finite, at step 2" in shown
    assert "first.weight" not in shown


def test_a_scalers_overflows_raise_no_alert(run):
    run.watch(model := Net(), every=1)
    train(model, run, torch.amp.GradScaler("cpu", 2.0**19))
    norms = curves()["grad_norm/second.bias"]
    assert not norms[0] < float("inf")
    assert norms[-1] < float("inf")
    assert list(bt.load("run").alerts) == []


RANKS = """
import os, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
import burn_telemetry as bt

rank = int(os.fork() == 0)
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1, bias=False))
early, late = torch.nn.Linear(4, 2), torch.nn.Linear(4, 2)
mesh = init_device_mesh("cpu", (2,))
fully_shard(early, mesh=mesh)
runs = [] if rank else [bt.Run(dir=name) for name in ("run", "early", "late")]
for run, model in zip(runs, (ddp, early, late)):
    run.watch(model, every=1)
fully_shard(late, mesh=mesh)
for model in (ddp, ddp, early, late):
    model(torch.full((4,), 1.0 + 2 * rank)).sum().backward()
for run in runs:
    run.close()
dist.barrier()
os._exit(0)
"""


@pytest.mark.slow
def test_ddp_gives_the_mean_of_all_ranks_and_fsdp_is_refused():
    python("-c", RANKS, env={"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"})
    assert curves()["grad_norm/weight"] == [4.0, 8.0]
    for sharded in map(bt.load, ("early", "late")):
        assert sharded.names == []
        assert "its parameters are sharded" in sharded.problems[0]
