"""CUDA graphs: a function's kernels are recorded once and then launched together."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from sb3_fqf.acceleration.dependencies import Dependencies

# Real calls that come before a recording, in which optimizers, cuDNN and caches set themselves up.
_EAGER_CALLS = 3


class Cuda:
    """All that :class:`Captured` needs from the device."""

    def __init__(self, device: th.device) -> None:
        self.stream = th.cuda.Stream(device)

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Run on the stream that will be recorded, since libraries keep a workspace for each."""
        usual = th.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(usual)
        with th.cuda.stream(self.stream):
            yield
        usual.wait_stream(self.stream)

    def record(self, function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """Without running ``function``, return what runs it, and the tensors into which that puts its result."""
        graph = th.cuda.CUDAGraph()
        gc.collect()  # destroying an old graph would spoil the recording
        recording = th.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local")
        with th.cuda.stream(self.stream), recording, _refusing_to_wait():
            return graph.replay, function()


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Raise before CUDA sees a wait. A recording that CUDA itself aborts leaves PyTorch's random numbers broken."""
    usual = th.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        th.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        th.cuda.set_sync_debug_mode(usual)


def recorder_for(device: th.device) -> Cuda | None:
    """``None`` on a device without graphs."""
    return Cuda(device) if device.type == "cuda" else None


class Captured:
    """Replays ``function`` as a graph, and records it anew whenever its inputs' shapes or its dependencies change.

    :param insists: record code of any origin, and warn if that fails. Otherwise such code runs eagerly.
    """

    def __init__(self, function: Callable[..., Any], recorder: Cuda, insists: bool) -> None:
        self.function, self.recorder, self.insists = function, recorder, insists
        self.runs_eagerly = False
        self._signature: Any = None
        self._replay: Callable[[], None] | None = None

    def __call__(self, dependencies: Dependencies, *arguments: Any) -> Any:
        """``function(*arguments)``, which must return only tensors."""
        leaves, layout = tree_flatten(arguments)
        kinds = [(leaf.shape, leaf.dtype) if isinstance(leaf, th.Tensor) else leaf for leaf in leaves]
        if (signature := (dependencies.signature(), layout, kinds)) != self._signature:
            self._signature, self._n_calls, self._replay = signature, 0, None
            # Keeping these alive keeps their ids, which the signature holds, from being used again.
            self._states = [optimizer.state for optimizer in dependencies.optimizers]
            self.runs_eagerly = not (self.insists or dependencies.are_safe_to_record())
        if self.runs_eagerly:
            return self.function(*arguments)
        self._n_calls += 1
        if self._n_calls <= _EAGER_CALLS:
            with self.recorder.warming_up():
                return self.function(*arguments)
        if self._replay is None:
            try:
                self._replay = self._record(dependencies, leaves, layout)
            except RuntimeError as error:
                warnings.warn(f"Running without a CUDA graph, because recording one failed: {error}", stacklevel=2)
                self.runs_eagerly = True
                return self.function(*arguments)
        for static, leaf in zip(self._inputs, leaves, strict=True):
            if isinstance(leaf, th.Tensor):
                static.copy_(leaf)
        for group, rate in self._rates:
            rate.fill_(group["lr"])
        self._replay()
        return tree_unflatten([output.clone() for output in self._outputs], self._output_layout)

    def _record(self, dependencies: Dependencies, leaves: list[Any], layout: Any) -> Callable[[], None]:
        if not dependencies.can_step_on_device():
            raise RuntimeError("it needs RMSprop or a fused optimizer")
        for optimizer in dependencies.optimizers:
            for weight, state in optimizer.state.items():
                if "step" in state:
                    state["step"] = state["step"].to(weight.device)
        self._inputs = tree_map_only(th.Tensor, th.clone, leaves)
        self._rates = [
            (group, th.full((), float(group["lr"]), device=group["params"][0].device)) for group in dependencies.groups
        ]
        with _capturable(self._rates):
            replay, outputs = self.recorder.record(lambda: self.function(*tree_unflatten(self._inputs, layout)))
        self._outputs, self._output_layout = tree_flatten(outputs)
        return replay


@contextmanager
def _capturable(rates: list[tuple[dict[str, Any], th.Tensor]]) -> Iterator[None]:
    """Only while recording, so that saved files, schedules and eager steps meet plain optimizers."""
    originals = [dict(group) for group, _ in rates]
    for group, rate in rates:
        group.update(lr=rate, capturable=True)
    try:
        yield
    finally:
        for (group, _), original in zip(rates, originals, strict=True):
            group.clear()
            group.update(original)
