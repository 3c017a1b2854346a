"""The update that the family shares: the Bellman target, its options, and a gradient step on an algorithm's loss."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import update_learning_rate

from sb3_fqf import targets
from sb3_fqf.acceleration.precision import keeping_casts, mixed_precision
from sb3_fqf.acting import EpsilonGreedy
from sb3_fqf.distribution import Atoms
from sb3_fqf.replay import Batch, CompactReplayBuffer, PrioritizedReplayBuffer

#: Scalars to log under ``train/``. They stay on the device until the updates are over.
Statistics = dict[str, th.Tensor]


class Loss(NamedTuple):
    """What an algorithm makes of a batch."""

    values: th.Tensor  # each transition's loss, (batch,)
    priorities: th.Tensor  # how much each has left to teach, (batch,)
    statistics: Statistics
    other: th.Tensor | None = None  # a scalar loss of weights that `values` does not reach


class DistributionalLearning(EpsilonGreedy):
    """Distributional Q-learning from a replay buffer, complete except for its loss and its settings."""

    max_grad_norm: float | None
    target_update_interval: int
    double_q: bool
    prioritized_replay: bool
    munchausen: bool
    munchausen_temperature: float
    munchausen_scale: float
    uses_bfloat16: bool
    _n_calls = 0

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self.policy.update_target(self.tau)
        super()._on_step()

    def _sample_action(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        # The weights stand still during a rollout, so one cast serves all its steps.
        with keeping_casts(), mixed_precision(self.device, self.uses_bfloat16):
            return super()._sample_action(*args, **kwargs)

    def _flush_rollout_state(self) -> None:
        th.clear_autocast_cache()

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Make ``gradient_steps`` updates and log the means of their statistics."""
        self.policy.set_training_mode(True)
        self.logger.record("train/learning_rate", self._apply_learning_rate())
        updates = [self._update_from_replay(batch_size) for _ in range(gradient_steps)]
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if updates:
            values = th.stack([value for update in updates for value in update.values()])
            self._record(list(updates[0]), values.view(len(updates), -1).mean(dim=0))

    def _record(self, names: list[str], means: th.Tensor) -> None:
        for name, mean in zip(names, means.tolist(), strict=True):
            self.logger.record(f"train/{name}", mean)

    def _update_from_replay(self, batch_size: int) -> Statistics:
        buffer, normalizer = self.replay_buffer, self._replay_normalizer
        assert buffer is not None
        if self.prioritized_replay:
            assert isinstance(buffer, PrioritizedReplayBuffer)
            batch, slots = buffer.draw_by_priority(batch_size, self._current_progress_remaining, normalizer)
            statistics, priorities = self._update(batch)
            buffer.update_priorities(slots, priorities.cpu().numpy())
            return statistics
        if isinstance(buffer, CompactReplayBuffer) and buffer.masks is not None:
            return self._update(buffer.draw(batch_size, normalizer))[0]
        return self._update(Batch.of(buffer.sample(batch_size, env=normalizer)))[0]

    def _update(self, batch: Batch) -> tuple[Statistics, th.Tensor]:
        """One gradient step, in which nothing waits for the device. Return its statistics and the new priorities."""
        th.clear_autocast_cache()  # casts made for acting carry no gradient
        online, target = self.policy.quantile_net, self.policy.quantile_net_target
        with mixed_precision(self.device, self.uses_bfloat16), online.head.noise(), target.head.noise():
            actions = batch.actions.reshape(-1).long() - int(self.action_space.start)
            loss = self._loss(batch.observations, actions, self._bellman_target(batch, actions))
        value_loss = _weighted(loss.values, batch).mean()
        optimizers = self._optimizers()
        for optimizer in optimizers:
            optimizer.zero_grad()
        (value_loss if loss.other is None else value_loss + loss.other).backward()
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.policy.value_parameters(), self.max_grad_norm)
        for optimizer in optimizers:
            optimizer.step()
        return {"loss": value_loss.detach(), **loss.statistics}, loss.priorities.detach()

    @th.no_grad()
    def _bellman_target(self, batch: Batch, actions: th.Tensor) -> Atoms:
        """r + γ Z(s′, a*), ``(batch, n_atoms)``. One pass gives both the greedy action a* and its atoms."""
        online, target = self.policy.quantile_net, self.policy.quantile_net_target
        rewards, atoms = batch.rewards.float(), target.target_atoms(batch.next_observations)
        if self.munchausen:
            temperature = self.munchausen_temperature
            log_pi = targets.log_policy(target.atoms(batch.observations), temperature, batch.masks)
            rewards = rewards + targets.munchausen_bonus(log_pi, actions, temperature, self.munchausen_scale)
            soften = targets.soft_quantiles if target.shares_probs else targets.soft_mixture
            values, probs = soften(atoms, targets.log_policy(atoms, temperature, batch.next_masks), temperature)
        else:
            judged = online.atoms(batch.next_observations) if self.double_q else atoms
            values, probs = atoms.of(target.best_actions(judged, batch.next_masks))
        discounts = (self.gamma if batch.discounts is None else batch.discounts) * (1 - batch.dones.float())
        return Atoms(rewards.addcmul(discounts, values), probs)

    @abstractmethod
    def _loss(self, obs: PyTorchObs, actions: th.Tensor, target: Atoms) -> Loss:
        """What moves Z(obs, actions) towards ``target``. Actions count from 0."""

    def _optimizers(self) -> dict[th.optim.Optimizer, float]:
        """Each optimizer, with its learning rate as a multiple of ``learning_rate``."""
        return {self.policy.optimizer: 1.0}

    def _apply_learning_rate(self) -> float:
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        for optimizer, multiple in self._optimizers().items():
            update_learning_rate(optimizer, learning_rate * multiple)
        return learning_rate


def _weighted(losses: th.Tensor, batch: Batch) -> th.Tensor:
    if batch.weights is not None:
        losses = losses * batch.weights
    if batch.next_masks is not None:
        # A state at a time limit whose mask could not be read has no target that is sure to be valid.
        losses = losses * (batch.next_masks.any(dim=1) | batch.dones.flatten().bool())
    return losses
