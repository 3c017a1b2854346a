"""Short chains whose return has a known law: the ground truth for calibration."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

LENGTH = 4
GAMMA = 0.9
N_ENVS = 8
START = np.eye(LENGTH, dtype=np.float32)[0]
#: Evenly spaced fractions; a law's quantiles there stand for the law.
GRID = (np.arange(20_000) + 0.5) / 20_000


def _two_normals(u):
    lower = u < 0.3
    return np.where(lower, -2, 1) + 0.3 * stats.norm.ppf(np.where(lower, u / 0.3, (u - 0.3) / 0.7))


#: Each law as a function of u ~ U(0, 1).
LAWS = {
    "uniform": lambda u: 2 * u - 1,
    "lognormal": lambda u: np.exp(stats.norm.ppf(u)),
    "10 with probability 0.1": lambda u: 10.0 * (u > 0.9),
    "two normals": _two_normals,
    "10·u⁶": lambda u: 10 * u**6,
    "−10·u⁶": lambda u: -10 * u**6,
    "constant": lambda u: np.ones_like(u),
}


class Chain(gym.Env):
    """Four steps, whatever the actions. The last pays one of `rewards`, drawn uniformly."""

    observation_space = spaces.Box(0, 1, (LENGTH,), np.float32)

    def __init__(self, rewards):
        self.action_space = spaces.Discrete(2)
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return START, {}

    def step(self, action):
        self.position += 1
        ends = self.position == LENGTH
        reward = self.rewards[self.np_random.integers(len(self.rewards))] if ends else 0.0
        return np.roll(START, self.position), float(reward), ends, False, {}


def train_on_chain(algorithm, law, scale=1.0, updates=6000, **kwargs):
    """Return the trained model, and the true quantiles on GRID of the return from START."""
    rewards = np.sort(scale * LAWS[law](GRID))
    settings = {
        "learning_rate": LinearSchedule(1e-3, 0, 1),
        "batch_size": 64,
        "gamma": GAMMA,
        "train_freq": 1,
        "target_update_interval": 50 * N_ENVS,
        "exploration_final_eps": 1.0,
        "device": "cpu",
    }
    model = algorithm("MlpPolicy", DummyVecEnv([lambda: Chain(rewards)] * N_ENVS), **settings | kwargs)
    return model.learn(updates * N_ENVS), GAMMA ** (LENGTH - 1) * rewards
