"""Experience replay that stores each image frame once, compressed."""

from sb3_fqf.replay.buffer import CompactReplayBuffer

__all__ = ["CompactReplayBuffer"]
