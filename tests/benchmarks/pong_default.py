"""The speed and memory of `FQF("CnnPolicy", env).learn(10_000_000)` on Pong, stopped early."""

import argparse
import time

import psutil

from sb3_fqf import FQF
from sb3_fqf.atari import make_atari_vec_env

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    steps = parser.parse_args().steps
    model = FQF("CnnPolicy", make_atari_vec_env("PongNoFrameskip-v4"))
    start = time.perf_counter()

    def report(*_):
        if model.num_timesteps % 10_000 == 0:
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(f"{model.num_timesteps},{time.perf_counter() - start:.0f},{megabytes:.0f}", flush=True)
        return model.num_timesteps < steps

    print("steps,seconds,resident_mb")
    model.learn(10_000_000, report)
