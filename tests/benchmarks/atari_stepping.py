"""Steps a second of Atari with random actions: `make_atari_vec_env`, SB3's wrappers, and ale-py with no adapter."""

import argparse
import statistics
import time

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_fqf.atari import make_atari_vec_env

OURS, SB3, BARE = "`make_atari_vec_env`", "`make_atari_env` with `VecFrameStack`", "ale-py's `AtariVectorEnv`"


def steps_per_second(env, actions):
    env.reset()
    start = time.perf_counter()
    for each in actions:
        env.step(each)
    return actions.size / (time.perf_counter() - start)


def compare(game, n_envs, steps, repeats, n_threads):
    ours = make_atari_vec_env(game, n_envs, seed=0, n_threads=n_threads)
    envs = {
        OURS: ours,
        SB3: VecFrameStack(make_atari_env(game, n_envs, seed=0, env_kwargs={"frameskip": 1}), 4),
        BARE: AtariVectorEnv(
            **ours.rules._asdict(), num_envs=n_envs, num_threads=n_threads or 0, autoreset_mode="SameStep"
        ),
    }
    actions = np.random.default_rng(0).integers(ours.action_space.n, size=(max(steps // n_envs, 1), n_envs))
    # They take turns, so that a busy spell slows them alike.
    runs = [{name: steps_per_second(env, actions) for name, env in envs.items()} for _ in range(repeats)]
    medians = {name: statistics.median(run[name] for run in runs) for name in envs}
    for name, median in medians.items():
        each = ", ".join(f"{run[name]:.0f}" for run in runs)
        print(f"| {n_envs} | {name} | {each} | {median:.0f} | {median / medians[SB3]:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="PongNoFrameskip-v4")
    parser.add_argument("--n-envs", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--steps", type=int, default=16_000, help="in each run, over all environments")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--n-threads", type=int, help="for the two native contenders; SB3's wrappers have one")
    args = parser.parse_args()
    print("| environments | | steps/s, each run | median | × SB3 |\n|---|---|---|---|---|")
    for n_envs in args.n_envs:
        compare(args.game, n_envs, args.steps, args.repeats, args.n_threads)
