"""This package's algorithms in RL Zoo. It needs the ``zoo`` extra."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
#: The folder of hyperparameter files: inside the package in a wheel, beside it in a checkout.
HYPERPARAMS = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"


def register() -> None:
    """Add ``fqf``, ``iqn`` and ``c51`` to RL Zoo, with their settings and environments. Call it before Zoo runs."""
    from sb3_fqf import checks

    with checks.needs_extra("zoo"):
        import rl_zoo3.train
        from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    import sb3_fqf
    from sb3_fqf import C51, FQF, IQN, minatar
    from sb3_fqf.zoo import atari, masking, search_space, workarounds
    from sb3_fqf.zoo.training import ResumableExperiment

    rl_zoo3.ALGOS.update(fqf=FQF, iqn=IQN, c51=C51)
    HYPERPARAMS_SAMPLER.update(fqf=search_space.sample_for_fqf, iqn=search_space.sample, c51=search_space.sample)
    HYPERPARAMS_CONVERTER.update(dict.fromkeys(("fqf", "iqn", "c51"), search_space.convert))
    vars(rl_zoo3.exp_manager)["sb3_fqf"] = sb3_fqf  # where Zoo evaluates a config's Python
    masking.install()
    minatar.register_envs()
    workarounds.apply()
    atari.install()
    vars(rl_zoo3.train)["ExperimentManager"] = ResumableExperiment
