"""From observations to a network's input."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn


def is_colour_stack(space: spaces.Space) -> bool:
    """Whether this is a stack of images on an axis of its own, which SB3 does not recognise as an image."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 4:
        return False
    return bool(space.dtype == np.uint8 and (space.low == 0).all() and (space.high == 255).all())


class Preprocessor(nn.Module):
    """SB3's preprocessing, extended to colour stacks and to discrete spaces that do not start at 0."""

    start: th.Tensor | None

    def __init__(self, space: spaces.Space, normalize_images: bool) -> None:
        super().__init__()
        self.space = space
        self.scales_pixels = normalize_images and (is_image_space(space) or is_colour_stack(space))
        start = getattr(space, "start", 0)
        self.register_buffer("start", th.tensor(start) if np.any(start) else None, persistent=False)
        subspaces = space.values() if isinstance(space, spaces.Dict) else []
        self.parts = nn.ModuleList(Preprocessor(subspace, normalize_images) for subspace in subspaces)

    def forward(self, obs: PyTorchObs) -> PyTorchObs:
        if isinstance(obs, dict):
            assert isinstance(self.space, spaces.Dict)
            return {key: part(obs[key]) for key, part in zip(self.space, self.parts, strict=True)}
        if self.scales_pixels:
            return obs.to(th.float32, copy=True).div_(255)  # twice as fast as dividing the bytes
        return preprocess_obs(obs if self.start is None else obs - self.start, self.space, normalize_images=False)
