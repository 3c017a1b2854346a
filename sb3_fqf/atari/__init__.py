"""Atari games on ale-py's native vector environment."""

from sb3_fqf.atari.vec_env import AtariVecEnv, make_atari_vec_env

__all__ = ["AtariVecEnv", "make_atari_vec_env"]
