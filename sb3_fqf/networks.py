"""The networks that map an observation to a return distribution for each action."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import get_device
from torch import nn

from sb3_fqf.acceleration import modulation
from sb3_fqf.acceleration.precision import full_precision
from sb3_fqf.distribution import Atoms
from sb3_fqf.extractors import RECTIFIED_EXTRACTORS
from sb3_fqf.layers import Head, weight_and_bias
from sb3_fqf.preprocessing import Preprocessor
from sb3_fqf.risk import RiskMeasure
from sb3_fqf.saving import FORMAT_VERSION, Destination, atomic_write, check_format_version, open_zip
from sb3_fqf.targets import among_valid


class Fractions(NamedTuple):
    """A partition of [0, 1] into N intervals for each state."""

    probs: th.Tensor  # pᵢ = τᵢ₊₁ − τᵢ, (batch, N)
    boundaries: th.Tensor  # τ₁, ..., τ_{N−1}, (batch, N − 1)
    midpoints: th.Tensor  # τ̂ᵢ = (τᵢ + τᵢ₊₁)/2, (batch, N)


class FractionProposal(nn.Module):
    """The fraction proposal network: p = softmax(linear(ψ)). Its loss never reaches ψ.

    :param logit_bound: squash the logits into ± this, so that no interval is more than exp(2 × bound) times as wide
        as another and the fractions cannot collapse. ``None`` leaves them free, as in the paper.
    """

    def __init__(self, features_dim: int, n_quantiles: int, logit_bound: float | None) -> None:
        super().__init__()
        self.logit_bound = logit_bound
        self.linear = nn.Linear(features_dim, n_quantiles)
        nn.init.xavier_uniform_(self.linear.weight, gain=0.01)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: th.Tensor) -> Fractions:
        with full_precision(features.device):
            logits = self.linear(features.detach().float())
            if self.logit_bound is not None:
                logits = self.logit_bound * th.tanh(logits / self.logit_bound)
            probs = logits.softmax(dim=1)
            upper_ends = probs.cumsum(dim=1)
            return Fractions(probs, upper_ends[:, :-1], upper_ends - probs / 2)


class QuantileFunction(Head):
    """The quantile value network: F⁻¹(τ) = head(ψ ⊙ φ(τ)), with φ(τ) = ReLU(linear([cos kπτ])).

    :param rectified: whether ψ comes out of a ReLU. Its zeros then add nothing and pass no gradient, so features that
        are zero in a whole batch can be left out.
    :param head: the arguments of :class:`Head`
    """

    frequencies: th.Tensor

    def __init__(self, features_dim: int, n_cosines: int, rectified: bool = False, **head: Any) -> None:
        super().__init__(features_dim, n_outputs=1, **head)
        self.embedding = nn.Linear(n_cosines, features_dim)
        self.rectified = rectified
        self.register_buffer("frequencies", math.pi * th.arange(n_cosines), persistent=False)

    def forward(  # type: ignore[override]
        self, features: th.Tensor, taus: th.Tensor, shares: th.Tensor | None = None
    ) -> th.Tensor:
        """From ψ, ``(batch, features_dim)``, and τ, ``(batch, n)``, to F⁻¹(τ), ``(batch, n_actions, n)``.

        :param shares: how much of each τ's gradient reaches ψ, ``(batch, n)``; by default all
        """
        cosines = (taus.detach().unsqueeze(2) * self.frequencies).cos_()
        if self.hidden is not None and modulation.pays(taus):
            layers = weight_and_bias(self.embedding), weight_and_bias(self.hidden)
            values = self.after_hidden(modulation.modulated_linear(features, cosines, *layers, self.rectified, shares))
        else:
            phi = self.embedding(cosines).relu()
            psi = features.to(phi.dtype).unsqueeze(1)
            if shares is not None:
                psi = psi.detach().lerp(psi, shares.to(phi.dtype).unsqueeze(2))
            values = super().forward(psi * phi)
        return values.squeeze(3).transpose(1, 2)


class SavedAlone(BasePolicy):
    """A policy or network whose own ``save`` is atomic and stamps the format version."""

    action_space: spaces.Discrete
    #: What the greedy action maximises; ``None`` is the mean.
    risk: RiskMeasure | None = None

    def save(self, path: Destination) -> None:
        saved = {"state_dict": self.state_dict(), "data": self._get_constructor_parameters(), "risk": self.risk}
        with atomic_write(path) as file:
            th.save({**saved, "format_version": FORMAT_VERSION}, file)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto") -> Any:
        with open_zip(path, "saved policy"):  # PyTorch's own error for a truncated file does not say so
            saved = th.load(path, map_location="cpu", weights_only=False)
        if "format_version" not in saved:
            raise ValueError(f"{path} was not saved by a policy or network of sb3_fqf")
        check_format_version(saved["format_version"], "policy")
        model = cls(**saved["data"])
        model.load_state_dict(saved["state_dict"])
        model.risk = saved["risk"]
        return model.to(get_device(device))


class DistributionalNetwork(SavedAlone):
    """What the family's networks share: the encoder ψ(s), and acting on the atoms that a subclass derives from it.

    :param state_layers: the widths of dense layers that follow the extractor, as part of ψ
    :param head: the width of the head's hidden layer, and its options; see :class:`Head`
    """

    head: Head
    #: Whether an atom has the same probability for every action.
    shares_probs: ClassVar[bool] = True

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        features_extractor: BaseFeaturesExtractor,
        n_quantiles: int,
        state_layers: list[int],
        activation_fn: type[nn.Module],
        normalize_images: bool,
        head: dict[str, Any],
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.n_quantiles = n_quantiles
        self.features_dim = [features_extractor.features_dim, *state_layers][-1]
        self.state_net = nn.Sequential(*create_mlp(features_extractor.features_dim, 0, state_layers, activation_fn))
        self.rectified = activation_fn is nn.ReLU if state_layers else type(features_extractor) in RECTIFIED_EXTRACTORS
        self.preprocess = Preprocessor(observation_space, normalize_images)
        shared: dict[str, Any] = {"activation_fn": activation_fn}
        sizes = {"features_dim": self.features_dim, "n_actions": int(action_space.n)}
        self._head_arguments: dict[str, Any] = head | shared | sizes
        self._arguments: dict[str, Any] = shared | {
            "n_quantiles": n_quantiles,
            "state_layers": state_layers,
            "head": head,
        }

    def encode(self, obs: PyTorchObs) -> th.Tensor:
        """ψ(s), ``(batch, features_dim)``."""
        return self.state_net(self.extract_features(obs, self.features_extractor))

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        return features_extractor(self.preprocess(obs))

    @abstractmethod
    def atoms(self, obs: PyTorchObs) -> Atoms:
        """Z(s, a) for every action, ``(batch, n_actions, n_atoms)``."""

    def target_atoms(self, obs: PyTorchObs) -> Atoms:
        """The same distributions, as the Bellman target reads them."""
        return self.atoms(obs)

    def best_actions(self, atoms: Atoms, masks: th.Tensor | None = None) -> th.Tensor:
        """The index of the greedy action in each state, among those that ``masks`` allows, ``(batch,)``."""
        return among_valid(atoms.mean() if self.risk is None else self.risk.value(*atoms), masks).argmax(dim=1)

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        """The atoms' values in QRDQN's layout, ``(batch, n_atoms, n_actions)``. Their plain mean is not Q."""
        return self.atoms(obs).values.transpose(1, 2)

    def _predict(
        self, observation: PyTorchObs, deterministic: bool = True, masks: th.Tensor | None = None
    ) -> th.Tensor:
        with self.head.noise(not deterministic):
            return self.best_actions(self.atoms(observation), masks) + int(self.action_space.start)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._arguments | {"features_extractor": self.features_extractor}


class QuantileNetwork(DistributionalNetwork):
    """A network whose head is a :class:`QuantileFunction`."""

    head: QuantileFunction

    def __init__(self, *, n_cosines: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._arguments["n_cosines"] = n_cosines
        self.head = QuantileFunction(n_cosines=n_cosines, rectified=self.rectified, **self._head_arguments)


class FQFNetwork(QuantileNetwork):
    """A fraction proposal network and a quantile value network on one encoder."""

    def __init__(self, *, logit_bound: float | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._arguments["logit_bound"] = logit_bound
        self.fraction_proposal = FractionProposal(self.features_dim, self.n_quantiles, logit_bound)

    def atoms(self, obs: PyTorchObs) -> Atoms:
        features = self.encode(obs)
        fractions = self.fraction_proposal(features)
        values = self.head(features, fractions.midpoints)
        return Atoms(values, fractions.probs.unsqueeze(1).expand_as(values))
