"""Feature extractors: ψ(s) in the paper."""

from collections.abc import Callable

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

from sb3_fqf import checks
from sb3_fqf.acceleration.precision import full_precision, working_dtype
from sb3_fqf.preprocessing import is_colour_stack

_SMALLEST_SIDE = 36
_FOREGROUND_GAIN = 8
_MOTION_GAIN, _STILL_GAIN = 8, 2
# A batch is drawn at random, so its first few images serve the mean as well as all of them.
_BACKGROUND_SAMPLE = 8


class ImageExtractor(BaseFeaturesExtractor):
    """Convolutions that end in a ReLU, flattened.

    :param make_cnn: builds them, given the images' channels
    :param observation_space: images, ``(channels, height, width)``, or a stack of colour frames as Gymnasium's
        ``FrameStackObservation`` makes it, ``(frames, height, width, colours)``
    :param features_dim: the size of a dense layer after the convolutions, as in SB3's ``NatureCNN``
    :param normalized_image: accept images that are already scaled, of any type and range
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        make_cnn: Callable[[int], nn.Sequential],
        features_dim: int | None,
        normalized_image: bool,
    ) -> None:
        channels, height, width = _image_shape(observation_space, normalized_image)
        cnn = make_cnn(channels)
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
        # Casting comes first because reordering bfloat16 takes a third of the time.
        maps = self.cnn(observations.to(working_dtype(observations)).contiguous(memory_format=th.channels_last))
        return self.linear(maps.permute(0, 2, 3, 1).flatten(1))


class NatureConvolutions(ImageExtractor):
    """The three convolutions of DQN: 3136 features on 84×84 images, with no dense layer after them by default."""

    def __init__(
        self, observation_space: spaces.Space, features_dim: int | None = None, normalized_image: bool = False
    ) -> None:
        def make_cnn(channels: int) -> nn.Sequential:
            return nn.Sequential(
                nn.Conv2d(channels, 32, kernel_size=8, stride=4),
                nn.ReLU(inplace=True),
                nn.Conv2d(32, 64, kernel_size=4, stride=2),
                nn.ReLU(inplace=True),
                nn.Conv2d(64, 64, kernel_size=3, stride=1),
                nn.ReLU(inplace=True),
            )

        super().__init__(observation_space, make_cnn, features_dim, normalized_image)


class _BackgroundExtractor(ImageExtractor):
    """Keeps the mean of the images that it trains on."""

    background: th.Tensor
    n_batches: th.Tensor

    def _start_background(self, shape: tuple[int, ...]) -> None:
        self.register_buffer("background", th.zeros(shape))
        self.register_buffer("n_batches", th.zeros(()))

    def _learn_background(self, images: th.Tensor) -> None:
        if self.training and th.is_grad_enabled():
            sample = images.detach()[:_BACKGROUND_SAMPLE].mean(dim=0)
            self.background.lerp_(sample, 1 / self.n_batches.add_(1))


class ForegroundCNN(_BackgroundExtractor):
    """A small network for a CPU: the two convolutions of Mnih et al. (2013, arXiv:1312.5602) and a dense layer.

    It sees each image less the mean of the images that it has trained on, amplified. Otherwise a small network spends
    most of a short run learning to tell a few moving pixels from a bright background.
    """

    def __init__(
        self, observation_space: spaces.Space, features_dim: int | None = 256, normalized_image: bool = False
    ) -> None:
        def make_cnn(channels: int) -> nn.Sequential:
            return nn.Sequential(
                nn.Conv2d(channels, 16, kernel_size=8, stride=4),
                nn.ReLU(inplace=True),
                nn.Conv2d(16, 32, kernel_size=4, stride=2),
                nn.ReLU(inplace=True),
            )

        super().__init__(observation_space, make_cnn, features_dim, normalized_image)
        self._start_background(observation_space.shape or ())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        self._learn_background(observations)
        return super().forward(th.add(-_FOREGROUND_GAIN * self.background, observations, alpha=_FOREGROUND_GAIN))


class MotionCNN(_BackgroundExtractor):
    """A small network for stacked frames on a CPU: three convolutions and a dense layer, all layer-normalised.

    It sees how each earlier frame differs from the newest and, more faintly, how the newest differs from the mean of
    those that it has trained on. A ball then stands out even beside large things that change slowly, such as bricks.
    """

    def __init__(
        self, observation_space: spaces.Space, features_dim: int | None = 256, normalized_image: bool = False
    ) -> None:
        def make_cnn(channels: int) -> nn.Sequential:
            layers: list[nn.Module] = []
            # The first kernels do not overlap, which takes a quarter of the work of DQN's.
            for before, after, kernel_size, stride in ((channels, 16, 4, 4), (16, 32, 4, 2), (32, 32, 3, 1)):
                layers += [nn.Conv2d(before, after, kernel_size, stride), nn.GroupNorm(1, after), nn.ReLU(inplace=True)]
            return nn.Sequential(*layers)

        super().__init__(observation_space, make_cnn, features_dim, normalized_image)
        if isinstance(self.linear, nn.Sequential):
            self.linear.insert(1, nn.LayerNorm(self.features_dim))
        self._start_background((observation_space.shape or ())[1:])

    def forward(self, observations: th.Tensor) -> th.Tensor:
        newest = observations[:, -1]
        self._learn_background(newest)
        differences = (observations - newest.unsqueeze(1)).mul_(_MOTION_GAIN)
        differences[:, -1] = _STILL_GAIN * (newest - self.background)
        return super().forward(differences)


class ImpalaCNN(ImageExtractor):
    """IMPALA's residual network (arXiv:1802.01561), by default as in Beyond The Rainbow (arXiv:2411.03820).

    Its maps are max-pooled to 6×6, which gives 1152 × ``width`` features on images of any size.

    :param width: multiplies the 16, 32 and 32 channels of its three stages
    :param spectral_norm: divide each residual convolution's weights by their largest singular value
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        features_dim: int | None = None,
        normalized_image: bool = False,
        width: int = 2,
        spectral_norm: bool = True,
    ) -> None:
        widths = [checks.integer("width", width, high=16) * channels for channels in (16, 32, 32)]
        convolution = _SpectralConv2d if checks.flag("spectral_norm", spectral_norm) else nn.Conv2d

        def make_cnn(channels: int) -> nn.Sequential:
            layers: list[nn.Module] = []
            for before, after in zip([channels, *widths], widths, strict=False):
                layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)]
                layers += [_Residual(after, convolution), _Residual(after, convolution)]
            return nn.Sequential(*layers, _MaxPoolTo(6), nn.ReLU())

        super().__init__(observation_space, make_cnn, features_dim, normalized_image)


#: Those whose features come out of a ReLU. A subclass's might not.
RECTIFIED_EXTRACTORS = (NatureConvolutions, ForegroundCNN, MotionCNN, ImpalaCNN)


class _Residual(nn.Module):
    def __init__(self, channels: int, convolution: type[nn.Conv2d]) -> None:
        super().__init__()
        self.first, self.second = (convolution(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, maps: th.Tensor) -> th.Tensor:
        return maps + self.second(self.first(maps.relu()).relu_())


class _SpectralConv2d(nn.Conv2d):
    """PyTorch's own spectral norm cannot be pickled, which saving a network alone needs."""

    direction: th.Tensor

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, padding: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size, padding=padding)
        self.register_buffer("direction", th.linalg.svd(self.weight.detach().flatten(1), False).U[:, 0].clone())

    def forward(self, maps: th.Tensor) -> th.Tensor:
        matrix = self.weight.flatten(1)
        with full_precision(maps.device):
            if self.training:  # a step of power iteration follows the weights
                with th.no_grad():
                    self.direction.copy_(F.normalize(matrix @ (self.direction @ matrix), dim=0))
            largest = (self.direction.clone() @ matrix).norm()
        return self._conv_forward(maps, self.weight / largest, self.bias)


class _MaxPoolTo(nn.Module):
    """``nn.AdaptiveMaxPool2d``, in operations that ONNX has."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, maps: th.Tensor) -> th.Tensor:
        for dim in (2, 3):
            length = maps.shape[dim]
            spans = [(i * length // self.size, -(-(i + 1) * length // self.size)) for i in range(self.size)]
            maps = th.stack([maps.narrow(dim, start, end - start).amax(dim) for start, end in spans], dim)
        return maps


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
