"""Experience replay that stores each image frame once, compressed."""

from sb3_fqf.replay.buffer import Batch, CompactReplayBuffer
from sb3_fqf.replay.priorities import PrioritizedReplayBuffer

__all__ = ["Batch", "CompactReplayBuffer", "PrioritizedReplayBuffer"]
