"""Compare losses on MinAtar. Prints, as CSV, each run's mean return over its last 200 training episodes."""

import argparse
import itertools
import json
from concurrent.futures import ProcessPoolExecutor

import minatar.gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_fqf import FQF


class MinAtarExtractor(BaseFeaturesExtractor):
    """The network of the MinAtar paper: 16 filters of 3×3, then 128 units."""

    def __init__(self, observation_space):
        super().__init__(observation_space, 128)
        self.layers = nn.Sequential(
            nn.Conv2d(observation_space.shape[2], 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU()
        )

    def forward(self, observations):
        return self.layers(observations.permute(0, 3, 1, 2))


def score(game, seed, kappa, steps=300_000, **kwargs):
    th.set_num_threads(1)
    model = FQF(
        "CnnPolicy",
        make_vec_env(minatar.gym.BaseEnv, 4, seed, env_kwargs={"game": game, "use_minimal_action_set": True}),
        learning_rate=2.5e-4,
        buffer_size=100_000,
        learning_starts=5000,
        train_freq=1,
        target_update_interval=1000,
        exploration_fraction=100_000 / steps,
        stats_window_size=200,
        policy_kwargs={"features_extractor_class": MinAtarExtractor, "net_arch": [64]},
        kappa=kappa,
        seed=seed,
        device="cpu",
        **kwargs,
    ).learn(steps)
    return np.mean([episode["r"] for episode in model.ep_info_buffer])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=["breakout", "space_invaders"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--kappas", nargs="+", default=["auto", "1"])
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    kappas = [kappa if kappa == "auto" else json.loads(kappa) for kappa in args.kappas]
    runs = list(itertools.product(args.games, args.seeds, kappas))
    print("game,seed,kappa,score")
    with ProcessPoolExecutor(args.jobs) as pool:
        for run, result in zip(runs, pool.map(score, *zip(*runs, strict=True)), strict=True):
            print(*run, f"{result:.2f}", sep=",", flush=True)
