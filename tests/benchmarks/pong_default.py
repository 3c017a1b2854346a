"""The speed and memory of `FQF("CnnPolicy", env).learn(10_000_000)` on Pong, stopped early."""

import argparse
import time

import ale_py  # noqa: F401  (registers the games)
import psutil
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_fqf import FQF

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    steps = parser.parse_args().steps
    model = FQF("CnnPolicy", VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4))
    start = time.perf_counter()

    def report(*_):
        if model.num_timesteps % 10_000 == 0:
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(f"{model.num_timesteps},{time.perf_counter() - start:.0f},{megabytes:.0f}", flush=True)
        return model.num_timesteps < steps

    print("steps,seconds,resident_mb")
    model.learn(10_000_000, report)
