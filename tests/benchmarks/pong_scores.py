"""Score the models that `--save-freq` kept in a Pong run, on whole games at Tianshou's ε. Prints CSV."""

import argparse
from contextlib import closing
from pathlib import Path

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_fqf import FQF
from sb3_fqf.atari import make_atari_vec_env

GAMES = 10
EPSILON = 0.005

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    print("seed,games,steps,score,score_std")
    for path in parser.parse_args().models:
        model = FQF.load(path, buffer_size=1, exploration_rate=EPSILON)
        seed = model.seed + model.num_timesteps
        with closing(make_atari_vec_env("PongNoFrameskip-v4", GAMES, seed, evaluation=True)) as env:
            mean, std = evaluate_policy(model, env, GAMES, deterministic=False)
        print(model.seed, GAMES, model.num_timesteps, f"{mean:.2f}", f"{std:.2f}", sep=",", flush=True)
