"""The time of four Pong steps and an update, beside the least that the update's arithmetic could take."""

import statistics
import timeit

import torch as th

from tests.benchmarks.contenders import TRANSITIONS_PER_UPDATE, sb3_model, sb3_trainer, speed

FEATURES, HIDDEN, COSINES, FRACTIONS, BATCH = 3136, 512, 64, 32, 32
CONVOLUTIONS = 32 * 20**2 * 4 * 8**2 + 64 * 9**2 * 32 * 4**2 + 64 * 7**2 * 64 * 3**2  # multiplications for an image
# One target pass, and an online pass with its two gradients. The online head also reads a quarter's boundaries.
GFLOP = 2e-9 * BATCH * (4 * CONVOLUTIONS + (1 + 3 * 1.25) * FRACTIONS * FEATURES * (HIDDEN + COSINES))

if __name__ == "__main__":
    train = sb3_trainer(sb3_model("fqf", "PongNoFrameskip-v4", precision="bfloat16", device="cpu"))
    rows, weight = th.randn(BATCH * FRACTIONS, FEATURES).bfloat16(), th.randn(HIDDEN, FEATURES).bfloat16()
    turns = [(timeit.timeit(lambda: rows @ weight.T, number=20) / 20, speed(train, 48)) for _ in range(9)]
    seconds, steps_a_second = map(statistics.median, zip(*turns, strict=True))
    rate = 2e-9 * rows.numel() * HIDDEN / seconds
    print(f"The largest product runs at {rate:.0f} GFLOP/s, so {GFLOP:.0f} GFLOP need {1000 * GFLOP / rate:.0f} ms.")
    print(f"Four steps and an update take {1000 * TRANSITIONS_PER_UPDATE / steps_a_second:.0f} ms.")
