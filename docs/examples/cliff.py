"""A slippery cliff walk with a short, risky route and a long, safe one. Usage: python cliff.py [seed]

. . . . . .     the safe route: 9 steps
. ~ ~ ~ ~ .     the risky route: 7 steps, and each step from a ~ slips into the cliff with probability 0.05
S C C C C G     each step costs 1, the goal pays 10, and the cliff ends the episode
"""

import sys

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule

from sb3_fqf import FQF, ReturnDistribution
from sb3_fqf.risk import CVaR

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


class SlipperyCliff(gym.Env):
    def __init__(self, starts_anywhere=False):
        self.n_starts = 13 if starts_anywhere else 1
        self.observation_space, self.action_space = gym.spaces.Discrete(18), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cell = 12 - int(self.np_random.integers(self.n_starts))
        (self.row, self.column), self.steps = divmod(cell, 6), 0
        return cell, {}

    def step(self, action):
        slips = self.row == 1 and 0 < self.column < 5 and self.np_random.random() < 0.05
        down, right = MOVES["down"] if slips else list(MOVES.values())[action]
        self.row, self.column = min(max(self.row + down, 0), 2), min(max(self.column + right, 0), 5)
        self.steps += 1
        cell = 6 * self.row + self.column
        return cell, 9.0 if cell == 17 else -1.0, cell > 12, self.steps == 50, {}


def train(risk, seed, **kwargs):
    return FQF(
        "MlpPolicy",
        # A random walk from S almost never reaches G, so training episodes start in any cell.
        make_vec_env(SlipperyCliff, n_envs=16, env_kwargs={"starts_anywhere": True}),
        risk=risk,
        learning_rate=LinearSchedule(0.002, 0, 1),
        learning_starts=20_000,
        batch_size=128,
        gamma=1,
        train_freq=1,
        target_update_interval=800,
        exploration_fraction=0.5,
        exploration_final_eps=0.2,
        seed=seed,
        **kwargs,
    ).learn(100_000)


if __name__ == "__main__":
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 1
    for risk in (None, CVaR(0.25)):
        test_env = make_vec_env(SlipperyCliff, n_envs=50, seed=seed + 1000)
        scores, _ = evaluate_policy(train(risk, seed), test_env, 5000, return_episode_rewards=True)
        returns = ReturnDistribution(scores)
        print(f"risk={risk}: mean {returns.mean():.2f}, worst tenth {returns.cvar(0.1):.2f}")
