"""Short chains whose return has a known law: the ground truth for calibration."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_fqf import predict_distribution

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
        "gamma": GAMMA,
        "train_freq": 1,
        "target_update_interval": 50 * N_ENVS,
        "exploration_final_eps": 1.0,
        "device": "cpu",
    }
    model = algorithm("MlpPolicy", DummyVecEnv([lambda: Chain(rewards)] * N_ENVS), **settings | kwargs)
    return model.learn(updates * N_ENVS), GAMMA ** (LENGTH - 1) * rewards


def errors(model, truth):
    """W₁ and the error of the mean at START, for the worse action, in the law's deviations (or a constant's size)."""
    z, unit = predict_distribution(model, START), truth.std() if np.ptp(truth) else truth[0]
    return z.wasserstein(truth).max() / unit, np.abs(z.mean() - truth.mean()).max() / unit


def best_uniform_w1(truth, n_atoms):
    """The least W₁ that equally likely atoms can reach."""
    return stats.wasserstein_distance(np.quantile(truth, (np.arange(n_atoms) + 0.5) / n_atoms), truth)


def best_w1(truth, n_atoms):
    """The least W₁ over all fractions, by dynamic programming on 1,000 quantiles."""
    points = truth[10::20]
    sums = np.append(0, points.cumsum())
    start, end = np.ogrid[: len(sums), : len(sums)]
    # Around its median, a run's absolute deviations are its upper half less its lower half.
    half = np.maximum(end - start, 0) // 2
    costs = np.where(start <= end, sums[end] - sums[end - half] - sums[start + half] + sums[start], np.inf)
    least = costs[0]
    for _ in range(n_atoms - 1):
        least = (least[:, None] + costs).min(axis=0)
    return least[-1] / len(points)
