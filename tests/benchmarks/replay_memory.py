"""Resident and saved bytes a transition of the default replay buffer on Atari, under random play."""

import argparse
import gc
import pickle

import ale_py  # noqa: F401  (registers the games)
import gymnasium as gym
import psutil
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_fqf import FQF

LAYOUTS = {
    "sb3": lambda game: VecFrameStack(make_atari_env(game, seed=0), 4),
    "gymnasium": lambda game: FrameStackObservation(AtariPreprocessing(gym.make(game)), 4),
    "colour": lambda game: FrameStackObservation(AtariPreprocessing(gym.make(game), grayscale_obs=False), 4),
}


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss


def measure(game, layout, steps):
    model = FQF("CnnPolicy", LAYOUTS[layout](game), learning_starts=10**9, seed=0, device="cpu").learn(200)
    before = resident()
    model.learn(steps, reset_num_timesteps=False)
    return (resident() - before) // steps, len(pickle.dumps(model.replay_buffer, 5)) // model.num_timesteps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", help="such as Pong")
    parser.add_argument("--layout", choices=LAYOUTS, default="sb3")
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    print(*measure(f"{args.game}NoFrameskip-v4", args.layout, args.steps))
