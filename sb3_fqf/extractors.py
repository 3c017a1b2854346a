"""Feature extractors: ψ(s) in the paper."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_fqf import checks
from sb3_fqf.preprocessing import is_colour_stack

_SMALLEST_SIDE = 36


class NatureConvolutions(BaseFeaturesExtractor):
    """The three convolutions of DQN, flattened: 3136 features on 84×84 images.

    :param observation_space: images, ``(channels, height, width)``, or a stack of colour frames as Gymnasium's
        ``FrameStackObservation`` makes it, ``(frames, height, width, colours)``
    :param features_dim: the size of a dense layer after the convolutions, as in SB3's ``NatureCNN``. The paper has
        none.
    :param normalized_image: accept images that are already scaled, of any type and range
    """

    def __init__(
        self, observation_space: spaces.Space, features_dim: int | None = None, normalized_image: bool = False
    ) -> None:
        channels, height, width = _image_shape(observation_space, normalized_image)
        cnn = nn.Sequential(
            nn.Conv2d(channels, 32, kernel_size=8, stride=4),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, kernel_size=4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, kernel_size=3, stride=1),
            nn.ReLU(inplace=True),
        )
        with th.no_grad():
            n_flat = cnn(th.zeros(1, channels, height, width)).numel()
        n_features = n_flat if features_dim is None else checks.integer("features_dim", features_dim)
        super().__init__(observation_space, n_features)
        self.cnn = cnn
        self.linear = nn.Identity() if features_dim is None else nn.Sequential(nn.Linear(n_flat, n_features), nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        if observations.ndim == 5:
            observations = observations.movedim(-1, 2).flatten(1, 2)
        # Only the activations are channels-last: SB3's `parameters_to_vector` needs contiguous weights.
        maps = self.cnn(observations.contiguous(memory_format=th.channels_last))
        return self.linear(maps.permute(0, 2, 3, 1).flatten(1))


def _image_shape(space: spaces.Space, normalized_image: bool) -> tuple[int, ...]:
    shape = space.shape or ()
    if is_colour_stack(space) or (normalized_image and len(shape) == 4):
        shape = (shape[0] * shape[3], shape[1], shape[2])
    elif not is_image_space(space, normalized_image=normalized_image):
        # SB3's own extractor raises this type, and programs catch it.
        raise AssertionError(
            f"CnnPolicy needs uint8 images in [0, 255], not {space}. Use MlpPolicy for vectors, or pass "
            "`policy_kwargs=dict(normalize_images=False)` for channel-first images that are already scaled."
        )
    if min(shape[1:]) < _SMALLEST_SIDE:
        raise ValueError(
            f"CnnPolicy's convolutions need channel-first images of at least {_SMALLEST_SIDE}×{_SMALLEST_SIDE}, not "
            f"{space.shape}. Use MlpPolicy or pass your own `features_extractor_class`."
        )
    return shape
