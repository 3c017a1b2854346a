"""Compare losses on MinAtar. Prints, as CSV, each run's mean return over its last 200 training episodes."""

import argparse
import itertools
import json
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_fqf import FQF
from sb3_fqf.minatar import MinAtarEnv, MinAtarPolicy


def score(game, seed, kappa, steps):
    th.set_num_threads(1)
    model = FQF(
        MinAtarPolicy,
        make_vec_env(MinAtarEnv, 8, seed, env_kwargs={"game": game, "use_minimal_action_set": True}),
        learning_rate=5e-4,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=5000,
        train_freq=1,
        target_update_interval=1000,
        exploration_fraction=50_000 / steps,
        stats_window_size=200,
        kappa=kappa,
        seed=seed,
        device="cpu",
    ).learn(steps)
    return np.mean([episode["r"] for episode in model.ep_info_buffer])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=["breakout", "space_invaders"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[12, 13, 14])
    parser.add_argument("--kappas", nargs="+", default=["auto", "1"])
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    kappas = [kappa if kappa == "auto" else json.loads(kappa) for kappa in args.kappas]
    runs = list(itertools.product(args.games, args.seeds, kappas, [args.steps]))
    print("game,seed,kappa,steps,score")
    with ProcessPoolExecutor(args.jobs) as pool:
        for run, result in zip(runs, pool.map(score, *zip(*runs, strict=True)), strict=True):
            print(*run, f"{result:.2f}", sep=",", flush=True)
