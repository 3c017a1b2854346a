"""The default buffer on real games."""

import pickle
import tracemalloc

import ale_py  # noqa: F401  (registers the games)
import numpy as np
import pytest
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_fqf import FQF


def play(game, steps, **kwargs):
    env = VecFrameStack(make_atari_env(f"{game}NoFrameskip-v4", 2, seed=0), 4)
    return FQF("CnnPolicy", env, learning_starts=10**9, seed=0, **kwargs).learn(steps).replay_buffer


def test_lost_lives_and_wrap_around_match_sb3s_buffer():
    ours, theirs = (play("Breakout", 800, buffer_size=500, replay_buffer_class=cls) for cls in (None, ReplayBuffer))
    assert ours.dones.sum() > 5
    assert np.array_equal(ours.observations[:], theirs.observations)
    assert np.array_equal(ours.next_observations[:], theirs.next_observations)


# UpNDown's frames are the hardest of all the games to compress.
@pytest.mark.parametrize("game", ["Pong", "UpNDown"])
def test_a_transition_takes_under_2500_bytes_in_memory_and_on_disk(game):
    buffer = play(game, 1200, buffer_size=1200)
    saved = pickle.dumps(buffer)
    tracemalloc.start()
    loaded = pickle.loads(saved)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(saved) < held < 2500 * 1200
    assert np.array_equal(loaded.observations[:], buffer.observations[:])
