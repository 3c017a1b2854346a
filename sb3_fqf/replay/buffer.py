"""Transitions and n-step returns."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, PyTorchObs, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fqf import checks
from sb3_fqf.replay.storage import make_store
from sb3_fqf.saving import FORMAT_VERSION, check_format_version

MAX_N_STEPS = 10_000

_COLUMNS = ("actions", "rewards", "dones", "timeouts", "masks")
_ALLOCATED = (*_COLUMNS, "observations", "next_observations", "_stores")


class Batch(NamedTuple):
    """The fields of SB3's samples, and those that the options add."""

    observations: PyTorchObs
    actions: th.Tensor
    next_observations: PyTorchObs
    dones: th.Tensor
    rewards: th.Tensor
    discounts: th.Tensor | None = None
    masks: th.Tensor | None = None  # the valid actions, (batch, n_actions)
    next_masks: th.Tensor | None = None
    weights: th.Tensor | None = None  # of each transition's loss, (batch,)

    @classmethod
    def of(cls, samples: Any) -> "Batch":
        """From what any replay buffer's ``sample`` returns."""
        return cls(**{name: getattr(samples, name, None) for name in ReplayBufferSamples._fields})  # type: ignore[arg-type]


class CompactReplayBuffer(ReplayBuffer):
    """A replay buffer for any of SB3's observation spaces that stores each image frame once, without loss.

    It serves any of SB3's off-policy algorithms as ``replay_buffer_class``.

    :param buffer_size: the number of transitions, over all environments
    :param observation_space: the environment's observations
    :param action_space: the environment's actions
    :param device: where samples are put
    :param n_envs: the number of environments
    :param optimize_memory_usage: accepted and not needed
    :param handle_timeout_termination: bootstrap where an episode was truncated
    :param n_steps: the number of rewards that a sample sums
    :param gamma: the discount of that sum; needed when ``n_steps`` is above 1
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float | None = None,
    ) -> None:
        # ReplayBuffer's constructor would allocate every observation.
        n_rows = max(checks.integer("buffer_size", buffer_size) // n_envs, 1)
        BaseBuffer.__init__(self, n_rows, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = checks.integer("n_steps", n_steps, high=MAX_N_STEPS)
        if gamma is None and self.n_steps > 1:
            raise ValueError("`n_steps` above 1 needs the model's `gamma` too, in `replay_buffer_kwargs`")
        self.gamma = None if gamma is None else checks.number("gamma", gamma, high=1)
        self._allocate()

    def _allocate(self) -> None:
        n_rows, n_envs, parts = self.buffer_size, self.n_envs, self._parts(self.observation_space)
        self._stores = {key: make_store(space, n_rows, n_envs) for key, space in parts.items()}
        self.observations = self._whole({key: store.observations for key, store in self._stores.items()})
        self.next_observations = self._whole({key: store.next_observations for key, store in self._stores.items()})
        self.actions = np.zeros((n_rows, n_envs, self.action_dim), self._maybe_cast_dtype(self.action_space.dtype))
        self.rewards = np.zeros((n_rows, n_envs), np.float32)
        self.dones = np.zeros((n_rows, n_envs), bool)
        #: Where a trajectory stops though its value goes on: a time limit, or a reset in mid-episode.
        self.timeouts = np.zeros((n_rows, n_envs), bool)
        #: The valid actions before and after each step, ``(steps, n_envs, 2, n_actions)``, once any are given.
        self.masks: np.ndarray | None = None

    def _parts(self, whole: Any) -> Any:
        return whole if isinstance(self.observation_space, spaces.Dict) else {"": whole}

    def _whole(self, parts: dict[str, Any]) -> Any:
        return parts if isinstance(self.observation_space, spaces.Dict) else parts[""]

    def add(
        self,
        obs: np.ndarray | dict[str, np.ndarray],
        next_obs: np.ndarray | dict[str, np.ndarray],
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """Store one step of every environment."""
        row, parts, next_parts = self.pos, self._parts(obs), self._parts(next_obs)
        for key, store in self._stores.items():
            follows = store.write(row, parts[key], next_parts[key])
            self.timeouts[row - 1] |= ~(follows | self.dones[row - 1])
        self.actions[row] = np.reshape(action, (self.n_envs, self.action_dim))
        self.rewards[row] = reward
        self.dones[row] = done
        self.timeouts[row] = self.handle_timeout_termination and [
            bool(info.get("TimeLimit.truncated", False)) for info in infos
        ]
        if self.masks is not None:
            self.masks[row] = True
        self.pos = (row + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def add_masks(self, masks: np.ndarray, next_masks: np.ndarray) -> None:
        """Store which actions were valid before and after the newest step, each ``(n_envs, n_actions)``."""
        if self.masks is None:
            self.masks = np.zeros((self.buffer_size, self.n_envs, 2, masks.shape[1]), bool)
            self.masks[: self.size()] = True
        self.masks[self.pos - 1] = np.stack([masks, next_masks], axis=1)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draw transitions uniformly, as ``ReplayBufferSamples`` or ``DictReplayBufferSamples``."""
        self._require_transitions()
        return BaseBuffer.sample(self, batch_size, env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        batch = self.batch(batch_inds, np.random.randint(self.n_envs, size=len(batch_inds)), env)
        kind = DictReplayBufferSamples if isinstance(self.observation_space, spaces.Dict) else ReplayBufferSamples
        return kind(*batch[: len(kind._fields)])  # type: ignore[arg-type]

    def draw(self, batch_size: int, env: VecNormalize | None = None) -> Batch:
        """Draw transitions uniformly, with their masks."""
        self._require_transitions()
        return self.batch(*np.divmod(np.random.randint(self.size() * self.n_envs, size=batch_size), self.n_envs), env)

    def _require_transitions(self) -> None:
        if self.size() == 0:
            raise ValueError("The replay buffer is empty: collect transitions before sampling")

    def batch(self, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None = None) -> Batch:
        """The n-step transitions that start at these steps of these environments, normalised by ``env``."""
        last_rows, returns, discounts = self._n_step_returns(rows, envs, env)
        terminated = self.dones[last_rows, envs] & ~self.timeouts[last_rows, envs]
        return Batch(
            observations=self._read(self.observations, rows, envs, env),
            actions=self.to_torch(self.actions[rows, envs], copy=False),
            next_observations=self._read(self.next_observations, last_rows, envs, env),
            dones=self._column(terminated),
            rewards=self._column(returns),
            discounts=None if discounts is None else self._column(discounts),
            masks=None if self.masks is None else self.to_torch(self.masks[rows, envs, 0], copy=False),
            next_masks=None if self.masks is None else self.to_torch(self.masks[last_rows, envs, 1], copy=False),
        )

    def to_torch(self, array: np.ndarray, copy: bool = True) -> th.Tensor:
        if self.device.type == "cuda":
            # From pinned memory the upload waits its turn on the device, and the processor carries on.
            pinned = th.empty_like(th.as_tensor(array), pin_memory=True)
            pinned.numpy()[...] = array  # PyTorch's copy would wake threads that then compete with the environments
            return pinned.to(self.device, non_blocking=True)
        return super().to_torch(array, copy)

    def _n_step_returns(
        self, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The last step of each return, the discounted sum of its rewards, and the discount of what follows it."""
        if self.n_steps == 1:
            # Without discounts the algorithm applies its own gamma.
            return rows, self._normalize_reward(self.rewards[rows, envs], env), None
        assert self.gamma is not None
        offsets = np.arange(self.n_steps)
        steps = (rows[:, None] + offsets) % self.buffer_size, envs[:, None]  # (batch, n_steps)
        stops = self.dones[steps] | self.timeouts[steps] | (steps[0] == (self.pos - 1) % self.buffer_size)
        stops[:, -1] = True
        last = stops.argmax(axis=1)
        weights = self.gamma**offsets * (offsets <= last[:, None])
        returns = (weights * self._normalize_reward(self.rewards[steps], env)).sum(axis=1)
        return (rows + last) % self.buffer_size, returns, self.gamma ** (last + 1)

    def _read(self, stored: Any, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None) -> Any:
        obs = self._whole({key: part[rows, envs] for key, part in self._parts(stored).items()})
        parts = self._parts(self._normalize_obs(obs, env))
        return self._whole({key: self.to_torch(part, copy=False) for key, part in parts.items()})

    def _column(self, values: np.ndarray) -> th.Tensor:
        return self.to_torch(values.astype(np.float32).reshape(-1, 1), copy=False)

    def __getstate__(self) -> dict[str, Any]:
        """The saved format: plain data, and only the rows that are in use."""
        n_rows = self.size()
        return {
            "format_version": FORMAT_VERSION,
            "columns": {name: rows[:n_rows] for name in _COLUMNS if (rows := getattr(self, name)) is not None},
            "stores": {key: store.state(n_rows) for key, store in self._stores.items()},
            "attributes": {name: value for name, value in vars(self).items() if name not in _ALLOCATED},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format_version(state["format_version"], "replay buffer")
        vars(self).update(state["attributes"])
        self._allocate()
        for name, rows in state["columns"].items():
            setattr(self, name, np.zeros((self.buffer_size, *rows.shape[1:]), rows.dtype))
            getattr(self, name)[: len(rows)] = rows
        for key, store in self._stores.items():
            store.restore(state["stores"][key])


N_STEP_BUFFERS = (CompactReplayBuffer, NStepReplayBuffer)


def cut_trajectories(buffer: ReplayBuffer | None) -> None:
    """Stop n-step returns at the newest transitions, because the environments are about to be reset."""
    if isinstance(buffer, N_STEP_BUFFERS) and buffer.size() > 0:
        newest = buffer.pos - 1
        buffer.timeouts[newest, buffer.dones[newest] == 0] = True


def check_compatible(
    buffer: ReplayBuffer, observation_space: spaces.Space, action_space: spaces.Space, n_envs: int
) -> None:
    """Refuse a loaded buffer that a model with these environments could not add to or learn from."""
    for what, saved, needed in [
        ("number of environments", buffer.n_envs, n_envs),
        ("observation space", buffer.observation_space, observation_space),
        ("action space", buffer.action_space, action_space),
    ]:
        if saved != needed:
            raise ValueError(f"The replay buffer's {what} is {saved}, but the model's is {needed}")
