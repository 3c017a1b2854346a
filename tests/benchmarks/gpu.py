"""Run the tests that need a GPU, then time Atari training on it beside QRDQN."""

import argparse
import subprocess
import sys
import timeit

import torch as th

from tests.benchmarks.contenders import sb3_model
from tests.benchmarks.speed import compare

GAME = "PongNoFrameskip-v4"


def update_milliseconds(name, n=200):
    model = sb3_model(name, GAME, 8, device="cuda")
    batch = model.replay_buffer.draw(32)

    def updates():
        for _ in range(n):
            model._update(batch)
        th.cuda.synchronize()

    return 1000 * min(timeit.repeat(updates, number=1, repeat=3)) / n


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not th.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    tests = [sys.executable, "-m", "pytest", "-m", "gpu", "-n", "4", "-q", "-p", "no:benchmark"]
    status = subprocess.run(tests, timeout=300).returncode
    print(th.cuda.get_device_name())
    compare(["fqf", "fqf-eager", "qrdqn"], GAME, n_envs=8, device="cuda", repeats=5, seconds=3)
    for name in ("fqf", "fqf-eager"):
        print(f"{name}: {update_milliseconds(name):.2f} ms an update")
    sys.exit(status)
