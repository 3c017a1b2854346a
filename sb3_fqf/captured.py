"""Running the update and the choice of actions as CUDA graphs, while the processor steps the environments."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_fqf.acceleration import graphs
from sb3_fqf.acceleration.dependencies import Dependencies, is_replayable
from sb3_fqf.learning import DistributionalLearning, Statistics
from sb3_fqf.replay import Batch


class CapturedLearning(DistributionalLearning):
    """The same learning, through graphs when ``cuda_graphs`` allows them and the device has them."""

    cuda_graphs: bool | Literal["auto"]
    #: The names of the attributes that the update reads.
    _update_settings: tuple[str, ...] = (
        *("gamma", "max_grad_norm", "uses_bfloat16", "double_q"),
        *("munchausen", "munchausen_temperature", "munchausen_scale"),
    )
    _is_collecting = False
    _chosen: tuple[Any, tuple[np.ndarray, np.ndarray]] | None = None
    _unrecorded: tuple[list[str], th.Tensor] | None = None

    @cached_property
    def _graphs(self) -> tuple[graphs.Captured, graphs.Captured] | None:
        """The update and the choice of actions."""
        insists = self.cuda_graphs is True
        recorder = graphs.recorder_for(self.device) if insists or (self.cuda_graphs and is_replayable(self)) else None
        if recorder is None:
            return None
        return (
            graphs.Captured(super()._update, recorder, insists),
            graphs.Captured(self._choose_in_training, recorder, insists),
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the model records graphs of its own."""
        return {name: value for name, value in vars(self).items() if name != "_graphs"}

    def _update(self, batch: Batch) -> tuple[Statistics, th.Tensor]:
        if self._graphs is None:
            return super()._update(batch)
        settings, policy = [getattr(self, name) for name in self._update_settings], self.policy
        dependencies = Dependencies(settings, [policy.risk], list(policy.modules()), list(self._optimizers()))
        return self._graphs[0](dependencies, batch)

    def _greedy_actions(self, obs: PyTorchObs, masks: th.Tensor | None, deterministic: bool) -> th.Tensor:
        if not self._is_collecting or self._graphs is None:
            return super()._greedy_actions(obs, masks, deterministic)
        modules = [self.policy, *self.policy.quantile_net.modules()]
        return self._graphs[1](Dependencies([self.uses_bfloat16], [self.policy.risk], modules, []), obs, masks)

    def _choose_in_training(self, obs: PyTorchObs, masks: th.Tensor | None) -> th.Tensor:
        # Casts that an eager call has cached would be missing from the graph.
        th.clear_autocast_cache()
        return super()._greedy_actions(obs, masks, deterministic=False)

    def _sample_action(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        chosen, self._chosen = self._chosen, None
        if chosen is not None and chosen[0] is self._last_obs:
            return chosen[1]
        self._is_collecting = True
        try:
            return super()._sample_action(*args, **kwargs)
        finally:
            self._is_collecting = False

    def _train_between_rollouts(self, gradient_steps: int) -> None:
        if self._graphs is not None:
            # With the next actions in hand, the environments step while the device makes the updates.
            self._chosen = self._last_obs, self._sample_action(self.learning_starts, None, self.n_envs)
        super()._train_between_rollouts(gradient_steps)

    def _record(self, names: list[str], means: th.Tensor) -> None:
        if self._chosen is None:
            super()._record(names, means)
        else:  # reading them now would wait for the updates
            self._unrecorded = names, means

    def _flush_rollout_state(self) -> None:
        super()._flush_rollout_state()
        unrecorded, self._unrecorded, self._chosen = self._unrecorded, None, None
        if unrecorded is not None:
            super()._record(*unrecorded)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_graphs", "_is_collecting", "_chosen", "_unrecorded"]
