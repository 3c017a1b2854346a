"""The buffer against a naive list of transitions."""

import copy
import io
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage

from sb3_fqf import CompactReplayBuffer
from sb3_fqf.saving import FORMAT_VERSION
from tests.helpers import IMAGE, MIXED, VECTOR, RandomEnv, weights

GAMMA = 0.9


class Flicker(gym.Env):
    """Random frames that sometimes repeat. Episodes end, are cut off, or lose a life and go on with the same frame."""

    def __init__(self, space):
        self.observation_space, self.action_space = copy.deepcopy(space), spaces.Discrete(5)
        self.frame = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        if self.frame is None or self.np_random.random() < 0.5:
            self.frame = self.observation_space.sample()
        return self.frame, {}

    def step(self, action):
        if self.np_random.random() < 0.8:
            self.frame = self.observation_space.sample()
        terminated, truncated = self.np_random.random(2) < 0.08
        return self.frame, self.np_random.normal(), terminated, truncated, {}


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def vec(space, n_envs, wrap=lambda env: env):
    return DummyVecEnv([lambda: wrap(Flicker(space))] * n_envs)


def gymnasium_stack(env):
    return FrameStackObservation(env, 4)


#: Each layout, with the planes in one of its frames.
LAYOUTS = {
    "VecFrameStack": (lambda n: VecTransposeImage(VecFrameStack(vec(pixels(18, 20, 1), n), 4)), 1),
    "VecFrameStack, channels last": (lambda n: VecFrameStack(vec(pixels(18, 20, 1), n), 4), 1),
    "VecFrameStack, colour": (lambda n: VecTransposeImage(VecFrameStack(vec(pixels(18, 20, 3), n), 4)), 3),
    "FrameStackObservation": (lambda n: vec(pixels(18, 20), n, gymnasium_stack), 1),
    "FrameStackObservation, colour": (lambda n: vec(pixels(18, 20, 3), n, gymnasium_stack), 1),
    "FrameStackObservation, float": (lambda n: vec(spaces.Box(0, 1, (18, 20)), n, gymnasium_stack), 1),
    "unstacked": (lambda n: vec(pixels(3, 18, 20), n), 3),
    "two axes": (lambda n: vec(pixels(18, 20), n), 1),
    "boolean grid": (lambda n: vec(spaces.Box(0, 1, (10, 10, 4), bool), n), 1),
    "stacked Dict": (lambda n: VecFrameStack(vec(spaces.Dict(image=pixels(1, 18, 20), vector=VECTOR), n), 3), 1),
    "mixed Dict": (lambda n: vec(MIXED, n), 2),
    "vector": (lambda n: vec(VECTOR, n), 0),
    "Discrete": (lambda n: vec(spaces.Discrete(4, start=-1), n), 0),
    "MultiDiscrete": (lambda n: vec(spaces.MultiDiscrete([3, 4]), n), 0),
}


def parts(obs):
    return obs if isinstance(obs, dict) else {"": obs}


def steps(env, rng):
    """Yield the arguments of `add`, as SB3 makes them."""
    env.seed(int(rng.integers(1000)))
    obs = env.reset()
    while True:
        obs, actions = copy.deepcopy(obs), rng.integers(5, size=env.num_envs)
        new_obs, rewards, dones, infos = env.step(actions)
        next_obs = copy.deepcopy(new_obs)
        for i in np.flatnonzero(dones):
            for key, part in parts(next_obs).items():
                part[i] = parts(infos[i]["terminal_observation"])[key]
        yield obs, next_obs, actions, rewards, dones, infos
        obs = new_obs


def assert_matches(buffer, history, n_steps):
    held = range(max(len(history) - buffer.buffer_size, 0), len(history))
    assert buffer.size() == len(held)
    starts = [(time, env) for time in held for env in range(buffer.n_envs)]
    times, envs = np.array(starts).T
    batch = buffer.batch(times % buffer.buffer_size, envs)
    for i, (start, env) in enumerate(starts):
        total, discount = 0.0, 1.0
        for step in history[start : start + n_steps]:
            _, next_obs, _, rewards, dones, infos = step
            total, discount = total + discount * rewards[env], discount * GAMMA
            if dones[env]:
                break
        for sampled, truth in [(batch.observations, history[start][0]), (batch.next_observations, next_obs)]:
            for key, part in parts(truth).items():
                got = parts(sampled)[key][i].numpy()
                assert got.dtype == part.dtype and np.array_equal(got, np.atleast_1d(part[env]))
        assert batch.actions[i].item() == history[start][2][env]
        assert batch.rewards[i].item() == pytest.approx(total, abs=1e-5)
        assert batch.dones[i].item() == (dones[env] and not infos[env]["TimeLimit.truncated"])
        assert (GAMMA if n_steps == 1 else batch.discounts[i].item()) == pytest.approx(discount)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(4))
def test_every_transition_equals_the_naive_one(layout, seed):
    rng = np.random.default_rng([seed, len(layout)])
    n_envs, n_steps, capacity = int(rng.integers(1, 4)), [1, 2, 3, 9][seed], int(rng.integers(1, 50))
    env = LAYOUTS[layout][0](n_envs)
    buffer = CompactReplayBuffer(
        capacity, env.observation_space, env.action_space, "cpu", n_envs, n_steps=n_steps, gamma=GAMMA
    )
    history, stream = [], steps(env, rng)
    while len(history) < 120:
        history.append(next(stream))
        buffer.add(*history[-1])
        if rng.random() < 0.1:
            buffer = pickle.loads(pickle.dumps(buffer))
        if rng.random() < 0.1:
            assert_matches(buffer, history, n_steps)
    assert_matches(buffer, history, n_steps)


@pytest.mark.parametrize("layout", [name for name, (_, planes) in LAYOUTS.items() if planes])
def test_each_frame_is_held_once_and_freed(layout):
    make_env, planes_per_frame = LAYOUTS[layout]
    env = make_env(2)
    buffer = CompactReplayBuffer(200, env.observation_space, env.action_space, "cpu", 2)
    stream = steps(env, np.random.default_rng(0))
    for _ in range(350):
        buffer.add(*next(stream))
    buffer = pickle.loads(pickle.dumps(buffer))
    key = "image" if isinstance(env.observation_space, spaces.Dict) else ""
    packed = parts(buffer.observations)[key].packed + parts(buffer.next_observations)[key].packed
    # A frame a step and a frame a reset, and the stacks that the oldest steps began with.
    most = planes_per_frame * (200 + buffer.dones.sum() + 2 * 4)
    assert len({id(plane) for image in packed for plane in image}) <= most


def add_scalar(buffer, obs, next_obs, done=False, truncated=False):
    infos = [{"TimeLimit.truncated": truncated}]
    shape = (1, *buffer.obs_shape)
    buffer.add(np.full(shape, obs), np.full(shape, next_obs), np.zeros(1), np.ones(1), np.array([done]), infos)


@pytest.mark.parametrize("space", [VECTOR, IMAGE])
def test_a_return_stops_where_the_observations_jump(space):
    buffer = CompactReplayBuffer(10, space, spaces.Discrete(2), "cpu", n_steps=3, gamma=0.5)
    for obs in (0, 1, 7, 8):
        add_scalar(buffer, obs, obs + 1)
    batch = buffer.batch(np.arange(4), np.zeros(4, int))
    assert batch.rewards.flatten().tolist() == [1.5, 1, 1.5, 1]
    assert not batch.dones.any()


@pytest.mark.parametrize("handles_timeouts", [True, False])
def test_handle_timeout_termination(handles_timeouts):
    buffer = CompactReplayBuffer(4, VECTOR, spaces.Discrete(2), "cpu", handle_timeout_termination=handles_timeouts)
    add_scalar(buffer, 0, 1, done=True, truncated=True)
    assert buffer.sample(1).dones.item() == (not handles_timeouts)


def test_sampling_is_uniform_over_what_is_held():
    np.random.seed(0)
    buffer = CompactReplayBuffer(8, spaces.Discrete(99), spaces.Discrete(2), "cpu", n_envs=2)
    for step in range(6):
        obs = np.array([2 * step, 2 * step + 1])
        buffer.add(obs, obs, np.zeros(2), np.zeros(2), np.zeros(2), [{}, {}])
    held, counts = buffer.sample(8000).observations.unique(return_counts=True)
    assert held.tolist() == list(range(4, 12))
    assert counts.tolist() == pytest.approx([1000] * 8, rel=0.1)


def test_reset_empties_the_buffer():
    buffer = CompactReplayBuffer(4, IMAGE, spaces.Discrete(2), "cpu")
    for obs in range(6):
        add_scalar(buffer, obs, obs + 1)
    buffer.reset()
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    add_scalar(buffer, 50, 51)
    assert (buffer.sample(8).observations == 50).all()


@pytest.mark.parametrize(("algorithm", "kwargs"), [(DQN, {}), (QRDQN, {"n_quantiles": 5}), (SAC, {})])
@pytest.mark.parametrize(
    ("policy", "space", "sample_type"),
    [("CnnPolicy", IMAGE, ReplayBufferSamples), ("MultiInputPolicy", MIXED["image"], DictReplayBufferSamples)],
)
def test_other_algorithms_learn_exactly_as_with_their_own_buffer(algorithm, kwargs, policy, space, sample_type):
    space = spaces.Dict(image=space, vector=VECTOR) if policy == "MultiInputPolicy" else space

    def train(buffer_class):
        env = RandomEnv(space, spaces.Box(-1, 1, (2,)) if algorithm is SAC else None)
        settings = {"buffer_size": 20, "learning_starts": 8, "batch_size": 4, "train_freq": 8, "gamma": 0.5}
        policy_kwargs = {"net_arch": [8], **kwargs}
        return algorithm(
            policy, env, replay_buffer_class=buffer_class, policy_kwargs=policy_kwargs, seed=0, device="cpu", **settings
        ).learn(40)

    model = train(CompactReplayBuffer)
    assert th.equal(weights(model.policy), weights(train(None).policy))
    file = io.BytesIO()
    model.save_replay_buffer(file)
    file.seek(0)
    model.load_replay_buffer(file)
    assert isinstance(model.replay_buffer, ReplayBuffer) and type(model.replay_buffer.sample(2)) is sample_type


def test_n_steps_without_gamma_is_refused():
    with pytest.raises(ValueError, match="gamma"):
        CompactReplayBuffer(10, VECTOR, spaces.Discrete(2), n_steps=3)


def test_a_newer_format_is_refused():
    buffer = CompactReplayBuffer(10, VECTOR, spaces.Discrete(2))
    with pytest.raises(ValueError, match="Upgrade sb3_fqf"):
        buffer.__setstate__(buffer.__getstate__() | {"format_version": FORMAT_VERSION + 1})
