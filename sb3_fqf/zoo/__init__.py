"""This package's algorithms in RL Zoo. It needs the ``zoo`` extra."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
#: The folder of hyperparameter files: inside the package in a wheel, beside it in a checkout.
HYPERPARAMS = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"


def register() -> None:
    """Add ``fqf``, its hyperparameters, its search space and our environments to RL Zoo. Call it before Zoo runs."""
    from sb3_fqf import checks

    with checks.needs_extra("zoo"):
        import rl_zoo3.train
        from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    from sb3_fqf import minatar
    from sb3_fqf.fqf import FQF
    from sb3_fqf.zoo import atari, search_space, workarounds
    from sb3_fqf.zoo.training import ResumableExperiment

    rl_zoo3.ALGOS["fqf"] = FQF
    HYPERPARAMS_SAMPLER["fqf"] = search_space.sample
    HYPERPARAMS_CONVERTER["fqf"] = search_space.convert
    minatar.register_envs()
    workarounds.apply()
    atari.install()
    vars(rl_zoo3.train)["ExperimentManager"] = ResumableExperiment
