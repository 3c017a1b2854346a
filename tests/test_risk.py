import numpy as np
import pytest
import torch as th
from scipy import stats

from sb3_fqf import FQF
from sb3_fqf.distribution import Atoms
from sb3_fqf.risk import CPW, CVaR, Pow, Wang
from tests.helpers import VECTOR, RandomEnv, observations, small_model


def cpw(eta):
    return lambda tau: tau**eta / (tau**eta + (1 - tau) ** eta) ** (1 / eta)


DISTORTIONS = {
    CVaR(0.25): lambda tau: 0.25 * tau,
    CVaR(1): lambda tau: tau,
    Wang(-0.75): lambda tau: stats.norm.cdf(stats.norm.ppf(tau) - 0.75),
    Wang(1.5): lambda tau: stats.norm.cdf(stats.norm.ppf(tau) + 1.5),
    Pow(2): lambda tau: tau ** (1 / 3),
    Pow(-2): lambda tau: 1 - (1 - tau) ** (1 / 3),
    **{CPW(eta): cpw(eta) for eta in (0.28, 0.71, 3, 10)},
}


@pytest.mark.parametrize("risk", DISTORTIONS, ids=repr)
@pytest.mark.parametrize("dtype", [th.float32, th.float64])
def test_a_measure_is_the_mean_of_the_distorted_quantiles(risk, dtype):
    th.manual_seed(0)
    values, probs = th.randn(2, 3, 5, dtype=dtype), th.randn(2, 3, 5, dtype=dtype).softmax(-1)
    probs[0, 0] = th.tensor([0, 0, 1, 0, 0])
    taus = DISTORTIONS[risk]((np.arange(20_000) + 0.5) / 20_000).clip(1e-100, 1)
    for index in np.ndindex(2, 3):
        expected = np.quantile(values[index].numpy(), taus, weights=probs[index].numpy(), method="inverted_cdf").mean()
        assert risk.value(values, probs)[index].item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("measure", "eta"), [(CVaR, 0), (CVaR, 25), (Wang, np.inf), (Pow, "2"), (CPW, 0.2)])
def test_an_impossible_eta_is_refused(measure, eta):
    with pytest.raises(ValueError, match="`eta` must"):
        measure(eta)


@pytest.mark.parametrize(("risk", "best"), [(None, 1), (CVaR(0.25), 0), (Wang(-0.75), 0), (Pow(4), 2)])
def test_risk_decides_the_action_and_the_target(risk, best):
    model = small_model(risk=risk, gamma=1).learn(8)
    values = th.tensor([[1.0, 1, 1, 1], [3, -3, 3, 3], [-4, 9, -4, -4]])
    for net in (model.quantile_net, model.quantile_net_target):
        net.atoms = lambda obs: Atoms(values.expand(len(obs), 3, 4), th.full((len(obs), 3, 4), 0.25))
    assert model.predict(VECTOR.sample(), deterministic=True)[0] == best
    assert th.equal(model._bellman_target(model.replay_buffer.draw(1), None).values[0], 1 + values[best])


def test_risk_is_saved_and_can_be_changed(tmp_path):
    model = small_model(risk=CPW(0.71), policy_kwargs={"net_arch": [64, 64]}).learn(12)
    model.quantile_net.head.output.bias.data.zero_()
    obs = 5 * observations(VECTOR, 200)

    def actions(predictor):
        return predictor.predict(obs, deterministic=True)[0].tolist()

    before = actions(model)
    model.risk = CVaR(0.1)
    assert before != actions(model) == model.predict_distribution(obs).cvar(0.1).argmax(1).tolist()
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    loaded = FQF.load(tmp_path / "model", RandomEnv())
    assert loaded.risk == loaded.quantile_net_target.risk == CVaR(0.1)
    assert actions(loaded) == actions(type(model.policy).load(tmp_path / "policy")) == actions(model)
    assert actions(FQF.load(tmp_path / "model", risk=CPW(0.71))) == before


def test_anything_else_is_refused_as_a_risk():
    with pytest.raises(ValueError, match="`risk` must"):
        small_model(risk="cvar")
    model = small_model(risk=Pow(-2))
    with pytest.raises(ValueError, match="`risk` must"):
        model.risk = CVaR
    assert model.risk == Pow(-2)
