"""Small environments and models that several test files use."""

import cv2
import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces

from sb3_fqf import C51, FQF, IQN

VECTOR = spaces.Box(-1, 1, (5,), np.float32)
IMAGE = spaces.Box(0, 255, (2, 36, 40), np.uint8)
MIXED = spaces.Dict({"image": IMAGE, "vector": VECTOR, "index": spaces.Discrete(4, start=2)})
POLICIES = {"MlpPolicy": VECTOR, "CnnPolicy": IMAGE, "MultiInputPolicy": MIXED}
FAMILY = [FQF, IQN, C51]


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


class MaskedEnv(RandomEnv):
    """The signs of the observation say which of the actions 2, 3 and 4 are valid. It refuses the others."""

    def __init__(self, length=7):
        super().__init__(spaces.Box(-1, 1, (3,), np.float32), spaces.Discrete(3, start=2), length)

    def reset(self, **kwargs):
        self.obs, info = super().reset(**kwargs)
        return self.obs, info

    def step(self, action):
        assert self.action_masks()[action - 2], "an invalid action was taken"
        self.obs, *rest = super().step(action)
        return self.obs, *rest

    def action_masks(self):
        return self.masks_at(self.obs)

    @staticmethod
    def masks_at(obs):
        return (obs > 0) | (obs == obs.max(axis=-1, keepdims=True))


def small_model(policy="MlpPolicy", env=None, policy_kwargs=None, algorithm=FQF, **kwargs):
    """A model whose batch size (6), atoms (4) and actions (3) all differ."""
    settings = {"batch_size": 6, "learning_starts": 10, "buffer_size": 1000, "seed": 0, "device": "cpu"} | kwargs
    policy_kwargs = {"n_quantiles": 4, "net_arch": [16, 8]} | (policy_kwargs or {})
    return algorithm(policy, env or RandomEnv(POLICIES[policy]), policy_kwargs=policy_kwargs, **settings)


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
