"""What the next state contributes to the Bellman target, as pure functions."""

import torch as th

from sb3_fqf.distribution import Atoms

# In place of −∞, so that an invalid action's π ln π is 0 and not NaN.
_NEVER = -1e30


def among_valid(scores: th.Tensor, masks: th.Tensor | None) -> th.Tensor:
    """``scores``, ``(batch, n_actions)``, with those of invalid actions below all others."""
    return scores if masks is None else scores.where(masks, _NEVER)


def log_policy(atoms: Atoms, temperature: float, masks: th.Tensor | None) -> th.Tensor:
    """ln π, for π = softmax(Q/T) over the valid actions, ``(batch, n_actions)``."""
    return among_valid(atoms.mean() / temperature, masks).log_softmax(dim=1)


def munchausen_bonus(log_pi: th.Tensor, actions: th.Tensor, temperature: float, scale: float) -> th.Tensor:
    """α clip(T ln π(a|s), −1, 0), ``(batch, 1)`` (Vieillard et al., 2020, arXiv:2007.14430)."""
    return scale * (temperature * log_pi.gather(1, actions.unsqueeze(1))).clamp(-1, 0)


def soft_quantiles(atoms: Atoms, log_pi: th.Tensor, temperature: float) -> Atoms:
    """Σₐ π(a)(θⱼ(a) − T ln π(a)), for atoms whose probabilities are the same for every action."""
    log_pi = log_pi.unsqueeze(2)
    return Atoms((log_pi.exp() * (atoms.values - temperature * log_pi)).sum(dim=1), atoms.probs[:, 0])


def soft_mixture(atoms: Atoms, log_pi: th.Tensor, temperature: float) -> Atoms:
    """Z(a) − T ln π(a) with a drawn from π, for any atoms. It has the mean of :func:`soft_quantiles`."""
    log_pi = log_pi.unsqueeze(2)
    return Atoms((atoms.values - temperature * log_pi).flatten(1), (log_pi.exp() * atoms.probs).flatten(1))
