"""Training that survives being killed, for this package's algorithms and for SB3's."""

from sb3_fqf.checkpoints.training import learn_resumably

__all__ = ["learn_resumably"]
