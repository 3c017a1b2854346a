"""What a CUDA graph freezes, and whether freezing it is safe."""

import threading
from typing import Any, NamedTuple

import torch as th
from torch import nn

# A replay runs no Python. Other code might draw NumPy's random numbers or count its calls, which would be lost.
_REPLAYABLE_CODE = ("sb3_fqf.", "stable_baselines3.", "torch.nn.modules.", "torch.optim.")


def is_replayable(*objects: object) -> bool:
    """Whether these are all of classes that are known to do nothing but launch kernels."""
    return all(type(each).__module__.startswith(_REPLAYABLE_CODE) for each in objects if each is not None)


class Dependencies(NamedTuple):
    """All that a function reads, besides its arguments."""

    settings: list[Any]  # Python values
    callees: list[Any]  # objects other than modules whose methods it calls
    modules: list[nn.Module]
    optimizers: list[th.optim.Optimizer]

    def signature(self) -> Any:
        """While this stays equal, a recording stays right. Learning rates and the values in tensors may change."""
        tensors = [
            each for module in self.modules for each in (*module._parameters.values(), *module._buffers.values())
        ]
        addresses = [(tensor.data_ptr(), tensor.requires_grad) for tensor in tensors if tensor is not None]
        # Loading an optimizer's state replaces `state` and all its tensors.
        states = [id(optimizer.state) for optimizer in self.optimizers]
        options = [{key: group[key] for key in group.keys() - {"lr", "params"}} for group in self.groups]
        return self, addresses, self._has_hooks(), states, options

    @property
    def groups(self) -> list[dict[str, Any]]:
        """The optimizers' groups of weights."""
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def can_step_on_device(self) -> bool:
        """Whether the optimizers can read their step counts and learning rates from tensors."""
        return all(
            group.get("fused") or (type(optimizer) is th.optim.RMSprop and group["params"][0].is_cuda)
            for optimizer in self.optimizers
            for group in optimizer.param_groups
        )

    def are_safe_to_record(self) -> bool:
        """Whether a replay is sure to do all that a call would."""
        return (
            is_replayable(*self.callees, *self.modules, *self.optimizers)
            and not self._has_hooks()
            and self.can_step_on_device()
            # While one thread records, no other can draw random numbers on the device.
            and threading.current_thread() is threading.main_thread()
        )

    def _has_hooks(self) -> bool:
        return any(
            module._forward_pre_hooks
            or module._forward_hooks
            or module._backward_pre_hooks
            or module._backward_hooks
            or any(weight is not None and weight._backward_hooks for weight in module._parameters.values())
            for module in self.modules
        )
