"""`run.watch`: the norms of a model's gradients and weights, taken as a backward pass ends.

The hooks only read. The norms are worked out on the model's device, and reach the journal as any
logged tensor does, with no wait.
"""

from __future__ import annotations

import functools
import math
import sys
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from burn_telemetry._capture.clock import LARGEST, Moment
from burn_telemetry._capture.devices import LostOnDevice, Transfer, is_capturing
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.numbers import is_dtensor, is_instance, whole_number
from burn_telemetry._capture.torch_compile import untraced
from burn_telemetry._model.records import Alert, Level
from burn_telemetry._run.recorder import Recorder

GRADIENTS, WEIGHTS = "grad_norm/", "weight_norm/"
# What `torch.compile`, activation checkpointing and FSDP put into the names of parameters.
_WRAPPERS = ("_orig_mod.", "_checkpoint_wrapped_module.", "_fsdp_wrapped_module.")
# How FSDP 1, DeepSpeed's ZeRO and Megatron mark a parameter of which a rank holds a part.
_SHARD_MARKS = ("_is_flat_param", "_fsdp_flattened", "ds_id", "tensor_model_parallel")
_SHARDED = (
    "its parameters are sharded, and their norms would need a collective call. Log the total that "
    "clip_grad_norm_ returns instead"
)
# A loss scaler overflows on purpose, for some twenty passes in a row at most.
_OVERFLOWS_IN_A_ROW = 30
_MOST_ALERTS, _MOST_NAMED = 5, 5

#: Those of all open runs.
_watches: list[_Watch] = []


def watch(
    recorder: Recorder,
    model: Any,
    every: Any,
    *,
    rank: int,
    alerts: bool,
    step: Callable[[], int | None] = lambda: None,
) -> None:
    """With `alerts`, it raises one that names the parameters which turn non-finite first.

    `step` gives the step of a reading, or None to go by what the run has logged.
    """
    if not is_instance(model, "torch.nn", "Module"):
        raise TypeError(f"watch takes a torch.nn.Module, not {type(model).__name__}")
    every = whole_number("every", every)
    if every < 1:
        raise ValueError(f"every must be 1 or more, not {every}")
    recorder.check_open()
    parameters = _parameters(model)
    if _are_sharded(parameters.values()):
        _refuse(recorder, model, _SHARDED)
    elif not any(parameter.requires_grad for parameter in parameters.values()):
        _refuse(recorder, model, "none of its parameters takes gradients")
    else:
        prefix = _make_room(recorder, parameters)
        _Watch(recorder, model, every, prefix, _FirstNonFinite(rank) if alerts else None, step)
    recorder.raise_failure()


def _make_room(recorder: Recorder, parameters: dict[str, Any]) -> str:
    """Ends an earlier watch of these parameters, and returns a prefix that keeps names apart."""
    identities, taken = set(map(id, parameters.values())), set[str]()
    for other in [other for other in _watches if other.recorder is recorder]:
        theirs = other.parameters()
        if not theirs or identities.issuperset(map(id, theirs.values())):
            other.stop()
        else:
            taken.update(other.prefix + name for name in theirs)
    prefix, number = "", 1
    while any(prefix + name in taken for name in parameters):
        number += 1
        prefix = f"model{number}/"
    return prefix


@untraced
class _Watch:
    def __init__(
        self,
        recorder: Recorder,
        model: Any,
        every: int,
        prefix: str,
        first: _FirstNonFinite | None,
        step: Callable[[], int | None],
    ) -> None:
        self.recorder, self.prefix, self._step = recorder, prefix, step
        #: Autograd's id of the latest pass whose loss a `GradScaler` multiplied, and the factor.
        self.scaled: tuple[int, Any] = (-1, None)
        self._model, self._every, self._first = weakref.ref(model), every, first
        self._passes = 0
        self._task: int | None = None
        self._pass_is_open = False
        self._step_at_start = recorder.step
        self._ahead = 0
        self._torch = sys.modules["torch"]
        self._hooks = [
            parameter.register_post_accumulate_grad_hook(self._on_gradient)
            for parameter in model.parameters()
            if parameter.requires_grad
        ]
        _watches.append(self)
        _follow_scalers()
        recorder.on_close.append(self.stop)

    def parameters(self) -> dict[str, Any]:
        model = self._model()
        return {} if model is None else _parameters(model)

    def stop(self) -> None:
        if self in _watches:
            _watches.remove(self)
            for hook in self._hooks:
                hook.remove()
            # Sharding replaces the parameters, so the hooks never ran.
            if not self._passes and _are_sharded(self.parameters().values()):
                _refuse(self.recorder, self._model(), _SHARDED)

    def _on_gradient(self, _: object) -> None:
        task = self._torch._C._current_graph_task_id()
        if task != self._task:
            self._task, self._pass_is_open = task, True
            self._after_this_task(self._on_task_end)

    def _after_this_task(self, callback: Callable[[], None]) -> None:
        self._torch.autograd.Variable._execution_engine.queue_callback(callback)

    def _on_task_end(self) -> None:
        outer = self._torch._C._current_autograd_node()
        if outer is None:
            # Queued once more, to come after DDP's own callback, which averages the gradients.
            self._after_this_task(self._on_pass_end)
        else:  # reentrant checkpointing runs a part of the pass as a task within a node of it
            outer.register_hook(self._on_outer_node)

    def _on_outer_node(self, *_: object) -> None:
        self._on_gradient(None)

    def _on_pass_end(self) -> None:
        if not self._pass_is_open:  # reentrant checkpointing may have queued this several times
            return
        self._pass_is_open = False
        scale = self.scaled[1] if self.scaled[0] == self._task else None
        if not self._passes:
            # A loop that has logged nothing yet logs after `backward`, so a pass is one step ahead.
            self._ahead = int(self.recorder.step == self._step_at_start)
        self._passes += 1
        if self._passes % self._every == 0:
            try:
                with self._torch.no_grad():
                    self._log_norms(scale)
            except Exception as error:  # it would end the user's `backward`
                _refuse(self.recorder, self._model(), reason_of(error))

    def _log_norms(self, scale: Any) -> None:
        parameters, recorder = self.parameters(), self.recorder
        if _are_sharded(parameters.values()):
            raise ValueError(_SHARDED)
        if any(
            d.type != "cpu" and is_capturing(d) for d in {p.device for p in parameters.values()}
        ):
            raise ValueError("its backward pass is being captured in a graph")
        weights = {WEIGHTS + self.prefix + name: p for name, p in parameters.items()}
        gradients = {GRADIENTS + self.prefix + name: p.grad for name, p in parameters.items()}
        transfer, passes = Transfer(), self._passes
        try:
            groups = [*_norms(gradients, scale), *_norms(weights, None)]
            groups = [(names, transfer.to_host(norms)) for names, norms in groups]
            transfer.start()
        except Exception:
            transfer.release()
            raise

        def store(moment: Moment) -> None:
            values: dict[str, float] = {}
            for names, norms in groups:
                try:
                    values.update(zip(names, transfer.result(norms).tolist(), strict=True))
                except LostOnDevice as error:
                    recorder.failures.lose_on_device(
                        f"{names[0]} and more", moment.step, str(error)
                    )
            recorder.clock.meet(list(values))
            recorder.store(moment, values, {})
            alert = self._first and self._first.feed(values, moment, passes, scale is not None)
            if alert:
                recorder.write(alert)

        with recorder.lock:
            if recorder.closed:
                transfer.release()
                return
            step = self._step()
            if step is None:
                step = min(max(recorder.step + self._ahead, 0), LARGEST["step"])
            moment = recorder.clock.here(Level.BATCH, step)
            recorder.submit(functools.partial(store, moment), transfer)


class _FirstNonFinite:
    """Names the parameters at the first reading of an incident, before it has reached them all."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._alerts = 0
        #: Of the present incident: its first pass, and its alert until that is raised.
        self._since: int | None = None
        self._waiting: Alert | None = None

    def feed(
        self, norms: dict[str, float], moment: Moment, passes: int, scaled: bool
    ) -> Alert | None:
        names = [name for name, norm in norms.items() if not math.isfinite(norm)]
        if not names:
            self._since = self._waiting = None
            return None
        weights = [name for name in names if name.startswith(WEIGHTS)]
        is_new = self._since is None
        if self._since is None:
            # One bad weight spoils every gradient, so weights say more about where it began.
            self._since, self._waiting = passes, self._alert(weights or names, moment)
        lasts = not is_new and passes - self._since >= _OVERFLOWS_IN_A_ROW
        if (scaled and not (weights or lasts)) or not self._waiting or self._alerts >= _MOST_ALERTS:
            return None
        alert, self._waiting = self._waiting, None
        self._alerts += 1
        return alert

    def _alert(self, names: list[str], moment: Moment) -> Alert:
        what = "weights" if names[0].startswith(WEIGHTS) else "gradients"
        listed = ", ".join(name.partition("/")[2] for name in names[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        text = f"the {what} of {listed}{more} were the first seen non-finite, at step {moment.step}"
        return Alert(time.time(), "non_finite", text, "error", moment.step, self._rank, names[0])


def _parameters(model: Any) -> dict[str, Any]:
    """By the names that they have without the wrappers around the model and its parts."""
    parallel = sys.modules["torch"].nn.parallel
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, parallel.DistributedDataParallel | parallel.DataParallel):
        model = model.module
    parameters = {}
    for name, parameter in model.named_parameters():
        for wrapper in _WRAPPERS:
            name = name.replace(wrapper, "")
        parameters[name] = parameter
    return parameters


def _are_sharded(parameters: Iterable[Any]) -> bool:
    plain = sys.modules["torch"].nn.Parameter
    for parameter in parameters:
        if type(parameter) is not plain and is_dtensor(parameter):
            return True
        marks = vars(parameter)
        if marks and any(marks.get(mark, False) is not False for mark in _SHARD_MARKS):
            return True
    return False


def _norms(tensors: dict[str, Any], scale: Any) -> Iterable[tuple[list[str], Any]]:
    """For each device and type, the names and a vector of their norms, divided by `scale`."""
    torch = sys.modules["torch"]
    groups: dict[Any, dict[str, Any]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if tensor is not None:
            dense = tensor.coalesce().values() if tensor.is_sparse else tensor
            groups[tensor.device, tensor.dtype][name] = dense
    for (device, dtype), group in groups.items():
        if dtype.is_floating_point or dtype.is_complex:  # a quantised weight has no norm
            # In half precision the sum of squares would overflow.
            wider = {"dtype": torch.float32} if dtype.itemsize < 4 else {}
            norms = torch.stack(torch._foreach_norm(list(group.values()), **wider))
            yield list(group), norms if scale is None else norms / scale.to(device)


def _refuse(recorder: Recorder, model: Any, reason: str) -> None:
    recorder.failures.report("cannot watch the model", model, reason, "Training goes on")


@functools.cache
def _follow_scalers() -> None:
    """Wraps `GradScaler.scale`, as nothing else tells by how much the gradients are scaled."""
    torch = sys.modules["torch"]
    scalers = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    original = scalers.scale

    @untraced
    def note(factor: Any, _: object) -> None:
        for each in _watches:
            each.scaled = torch._C._current_graph_task_id(), factor

    @untraced
    @functools.wraps(original)
    def scale(scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if _watches and scaler.is_enabled():
            for loss in scaled if isinstance(scaled, list | tuple) else [scaled]:
                if getattr(loss, "grad_fn", None) is not None:
                    factor = original(scaler, torch.ones((), device=loss.device))
                    loss.register_hook(functools.partial(note, factor))
        return scaled

    scalers.scale = scale
