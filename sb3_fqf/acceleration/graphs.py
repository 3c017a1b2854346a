"""CUDA graphs: a function's kernels are recorded once and then launched together."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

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
        with th.cuda.device(self.stream.device), th.cuda.graph(graph, stream=self.stream):
            return graph.replay, function()


def recorder_for(device: th.device) -> Cuda | None:
    """``None`` on a device without graphs."""
    return Cuda(device) if device.type == "cuda" else None


class Captured:
    """Replays ``function`` as a graph, and records it anew whenever its inputs' shapes or the ``settings`` change.

    :param optimizers: those that ``function`` steps; they follow their learning rates without a new recording
    """

    def __init__(
        self, function: Callable[..., Any], recorder: Cuda, optimizers: Iterable[th.optim.Optimizer] = ()
    ) -> None:
        self.function, self.recorder, self.optimizers = function, recorder, list(optimizers)
        self.runs_eagerly = False
        self._signature: Any = None

    def __call__(self, settings: Any, *arguments: Any) -> Any:
        """``function(*arguments)``. ``settings`` must hold each Python value that it reads and that can change."""
        if self.runs_eagerly:
            return self.function(*arguments)
        leaves, layout = tree_flatten(arguments)
        kinds = [(leaf.shape, leaf.dtype) if isinstance(leaf, th.Tensor) else leaf for leaf in leaves]
        signature = (settings, layout, kinds, [_describe(optimizer) for optimizer in self.optimizers])
        if signature != self._signature:
            self._signature, self._n_calls = signature, 0
            # Keeping these alive keeps their ids, which the signature holds, from being used again.
            self._states = [optimizer.state for optimizer in self.optimizers]
        self._n_calls += 1
        if self._n_calls <= _EAGER_CALLS:
            with self.recorder.warming_up():
                return self.function(*arguments)
        if self._n_calls == _EAGER_CALLS + 1:
            try:
                self._record(leaves, layout)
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
        return tree_map_only(th.Tensor, th.clone, self._outputs)

    def _record(self, leaves: list[Any], layout: Any) -> None:
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        if not all(group.get("fused") for group in groups):
            raise RuntimeError("only a fused optimizer keeps its step count and learning rate on the device")
        self._inputs = tree_map_only(th.Tensor, th.clone, leaves)
        self._rates = [(group, th.full((), float(group["lr"]), device=group["params"][0].device)) for group in groups]
        with _capturable(self._rates):
            self._replay, self._outputs = self.recorder.record(
                lambda: self.function(*tree_unflatten(self._inputs, layout))
            )


def _describe(optimizer: th.optim.Optimizer) -> Any:
    """What a recording of ``optimizer.step`` depends on. Loading a state replaces ``state`` and all its tensors."""
    options = [{key: group[key] for key in group.keys() - {"lr", "params"}} for group in optimizer.param_groups]
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return id(optimizer.state), options, [(weight.data_ptr(), weight.requires_grad) for weight in weights]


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
