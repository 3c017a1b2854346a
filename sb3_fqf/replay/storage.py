"""Where a replay buffer keeps observations: a plain array for vectors, shared compressed planes for images.

Both stores are indexed by ``(step, env)``, like SB3's arrays.
"""

import math
from typing import Any

import lz4.block
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape

# Less than this gains nothing from being compressed on its own.
_SMALLEST_PLANE = 256
_LZ4_WINDOW = 65_536

Packed = tuple[bytes, ...]


class ArrayStore:
    """Observations and their successors, as they are."""

    def __init__(self, space: spaces.Space, n_rows: int, n_envs: int) -> None:
        shape = (n_rows, n_envs, *get_obs_shape(space))
        self.observations = np.zeros(shape, space.dtype)
        self.next_observations = np.zeros(shape, space.dtype)

    def write(self, row: int, obs: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        """Store one step of every environment. Return, for each, whether it starts where the last step ended."""
        shape = self.observations.shape[1:]
        self.observations[row] = np.reshape(obs, shape)
        follows = (self.observations[row] == self.next_observations[row - 1]).reshape(shape[0], -1).all(axis=1)
        self.next_observations[row] = np.reshape(next_obs, shape)
        return follows

    def state(self, n_rows: int) -> dict[str, Any]:
        return {"observations": self.observations[:n_rows], "next_observations": self.next_observations[:n_rows]}

    def restore(self, state: dict[str, Any]) -> None:
        for name, rows in state.items():
            getattr(self, name)[: len(rows)] = rows


class PlaneCodec:
    """Splits an image into planes (channels, or frames of a stack) and packs each with LZ4."""

    def __init__(self, space: spaces.Box) -> None:
        self.dtype = space.low.dtype
        self.shape = space.shape
        self.channels_last = len(self.shape) == 3 and self.shape[2] < self.shape[0]
        n_planes = self.shape[2] if self.channels_last else self.shape[0]
        if len(self.shape) < 3 or math.prod(self.shape) // n_planes < _SMALLEST_PLANE:
            n_planes, self.channels_last = 1, False
        self.n_planes = n_planes
        self.plane_bytes = space.low.nbytes // n_planes
        #: The first image seen. As LZ4's dictionary it makes a game's fixed background almost free.
        self.background = b""

    def split(self, image: np.ndarray) -> list[bytes]:
        image = np.asarray(image, self.dtype)
        if image.shape != self.shape:
            raise ValueError(f"The replay buffer got an image of shape {image.shape}, but its space has {self.shape}")
        if self.channels_last:
            image = image.transpose(2, 0, 1)
        return [plane.tobytes() for plane in image.reshape(self.n_planes, -1)]

    def pack(self, planes: list[bytes], known: dict[bytes, bytes]) -> Packed:
        """Compress the planes that are not in ``known``, add them to it, and return the packed form of all."""
        self.background = self.background or b"".join(dict.fromkeys(planes))[-_LZ4_WINDOW:]
        for plane in planes:
            if plane not in known:
                known[plane] = lz4.block.compress(
                    plane, mode="high_compression", compression=3, store_size=False, dict=self.background
                )
        return tuple(known[plane] for plane in planes)

    def unpack(self, images: list[Packed]) -> np.ndarray:
        raw = bytearray().join(
            [
                lz4.block.decompress(plane, self.plane_bytes, False, self.background)
                for image in images
                for plane in image
            ]
        )
        pixels = np.frombuffer(raw, self.dtype)
        if self.channels_last:
            return pixels.reshape(-1, self.n_planes, *self.shape[:2]).transpose(0, 2, 3, 1)
        return pixels.reshape(-1, *self.shape)


class PackedImages:
    """Packed images that read like a ``(steps, n_envs, *shape)`` array, and take memory only as they arrive."""

    def __init__(self, codec: PlaneCodec, n_envs: int) -> None:
        self.codec = codec
        self.n_envs = n_envs
        self.packed: list[Packed] = []

    def __len__(self) -> int:
        return len(self.packed) // self.n_envs

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, envs = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(rows, np.ndarray) and isinstance(envs, np.ndarray):
            slots = rows * self.n_envs + envs
        else:
            slots = np.arange(len(self.packed)).reshape(-1, self.n_envs)[index]
        images = self.codec.unpack([self.packed[slot] for slot in slots.ravel().tolist()])
        return images.reshape(*slots.shape, *self.codec.shape)


class FrameStore:
    """Images and their successors, with each plane stored once.

    A plane is an immutable ``bytes`` object, shared with the environment's previous observation only where the pixels
    are equal. So nothing is assumed about stacking or resets, and a plane lives as long as any transition needs it.
    """

    def __init__(self, space: spaces.Box, n_envs: int) -> None:
        self.codec = PlaneCodec(space)
        self.observations = PackedImages(self.codec, n_envs)
        self.next_observations = PackedImages(self.codec, n_envs)
        # For each environment, the planes of its latest observation: raw and packed.
        self._latest: list[tuple[list[bytes], Packed]] = [([], ())] * n_envs

    def write(self, row: int, obs: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        """Store one step of every environment. Return, for each, whether it starts where the last step ended."""
        n_envs = len(self._latest)
        follows = np.zeros(n_envs, dtype=bool)
        packed, next_packed = [], []
        for env, (latest_planes, latest_packed) in enumerate(self._latest):
            planes, next_planes = self.codec.split(obs[env]), self.codec.split(next_obs[env])
            known = dict(zip(latest_planes, latest_packed, strict=True))
            follows[env] = planes == latest_planes
            packed.append(latest_packed if follows[env] else self.codec.pack(planes, known))
            next_packed.append(self.codec.pack(next_planes, known))
            self._latest[env] = next_planes, next_packed[-1]
        slots = slice(row * n_envs, (row + 1) * n_envs)  # past the lists' end, assignment appends
        self.observations.packed[slots], self.next_observations.packed[slots] = packed, next_packed
        return follows

    def state(self, n_rows: int) -> dict[str, Any]:
        n_slots = n_rows * len(self._latest)
        return {
            "background": self.codec.background,
            "observations": self.observations.packed[:n_slots],
            "next_observations": self.next_observations.packed[:n_slots],
            "latest": [packed for _, packed in self._latest],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.codec.background = state["background"]
        self.observations.packed, self.next_observations.packed = state["observations"], state["next_observations"]
        self._latest = [
            (self.codec.split(self.codec.unpack([packed])[0]) if packed else [], packed) for packed in state["latest"]
        ]


def make_store(space: spaces.Space, n_rows: int, n_envs: int) -> ArrayStore | FrameStore:
    """Compress whatever looks like an image: three axes or more, or two axes of bytes."""
    if isinstance(space, spaces.Box) and space.low.size >= _SMALLEST_PLANE:
        n_axes = len(space.shape)
        if n_axes >= 3 or (n_axes == 2 and space.low.itemsize == 1):
            return FrameStore(space, n_envs)
    return ArrayStore(space, n_rows, n_envs)
