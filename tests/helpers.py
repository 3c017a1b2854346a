"""Small environments and models that several test files use."""

import cv2
import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces

from sb3_fqf import FQF

VECTOR = spaces.Box(-1, 1, (5,), np.float32)
IMAGE = spaces.Box(0, 255, (2, 36, 40), np.uint8)
MIXED = spaces.Dict({"image": IMAGE, "vector": VECTOR, "index": spaces.Discrete(4, start=2)})
POLICIES = {"MlpPolicy": VECTOR, "CnnPolicy": IMAGE, "MultiInputPolicy": MIXED}


class RandomEnv(gym.Env):
    """Random observations and a reward of 1, cut off after `length` steps."""

    def __init__(self, observation_space=VECTOR, action_space=None, length=7):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(3)
        self.length = length

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.observation_space.sample(), 1.0, False, self.steps == self.length, {}


def small_model(policy="MlpPolicy", env=None, policy_kwargs=None, **kwargs):
    """A model whose batch size (6), atoms (4) and actions (3) all differ."""
    settings = {"batch_size": 6, "learning_starts": 10, "buffer_size": 1000, "seed": 0, "device": "cpu"} | kwargs
    policy_kwargs = {"n_quantiles": 4, "net_arch": [16, 8]} | (policy_kwargs or {})
    return FQF(policy, env or RandomEnv(POLICIES[policy]), policy_kwargs=policy_kwargs, **settings)


def weights(module):
    return th.nn.utils.parameters_to_vector(module.parameters()).detach().cpu()


def observations(space, n):
    space.seed(1)
    return gym.vector.utils.batch_space(space, n).sample()


def video_frames(path):
    """Read with OpenCV, because imageio's reader leaves its pipes open whenever ffmpeg exits first."""
    video, frames = cv2.VideoCapture(str(path)), []
    while (frame := video.read()[1]) is not None:
        frames.append(frame)
    return np.array(frames)


#: The paper's loss and fraction settings.
PAPER = {
    "kappa": 1,
    "fraction_lr_scale": 5e-5,
    "boundary_share": 1,
    "train_boundaries": False,
    "policy_kwargs": {
        "logit_bound": None,
        "fraction_optimizer_class": th.optim.RMSprop,
        "fraction_optimizer_kwargs": {"alpha": 0.95, "eps": 1e-5},
    },
}
