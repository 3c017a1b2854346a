import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN

from sb3_fqf import predict_distribution
from sb3_fqf.rollouts import observation_at
from tests.helpers import POLICIES, VECTOR, RandomEnv, observations, small_model


@pytest.mark.parametrize(
    ("policy", "space"),
    [
        *POLICIES.items(),
        ("CnnPolicy", spaces.Box(0, 255, (40, 36, 3), np.uint8)),
        ("MlpPolicy", spaces.Discrete(4, start=-1)),
        ("MlpPolicy", spaces.MultiDiscrete([3, 2])),
        ("MlpPolicy", spaces.MultiBinary(3)),
    ],
)
def test_it_takes_what_predict_takes_and_agrees_with_it(policy, space):
    model = small_model(policy, RandomEnv(space, spaces.Discrete(3, start=2)))
    for parameter in model.policy.parameters():
        parameter.data.normal_(std=0.3)
    obs = observations(space, 5)
    z = model.predict_distribution(obs)
    assert z.values.shape == z.probs.shape == (5, 3, 4)
    assert (np.diff(z.values) >= 0).all()
    assert np.array_equal(z.mean().argmax(1) + 2, model.predict(obs, deterministic=True)[0])
    with th.no_grad():
        unsorted_means = model.quantile_net.atoms(model.policy.obs_to_tensor(obs)[0]).mean().numpy()
    assert z.mean() == pytest.approx(unsorted_means, rel=1e-4, abs=1e-5)
    assert model.predict_distribution(observation_at(obs, 3)).values == pytest.approx(z.values[3], rel=1e-3, abs=1e-4)


def test_qrdqn_gives_the_same_kind_of_object():
    model, obs = (
        QRDQN("MlpPolicy", RandomEnv(), policy_kwargs={"n_quantiles": 4}, device="cpu"),
        observations(VECTOR, 5),
    )
    z = predict_distribution(model, obs)
    assert z.values.shape == (5, 3, 4) and (z.probs == 0.25).all()
    assert z.mean() == pytest.approx(model.quantile_net(th.tensor(obs)).mean(1).detach().numpy(), abs=1e-6)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="DQN learns no return distribution"):
        predict_distribution(DQN("MlpPolicy", RandomEnv()), VECTOR.sample())
    with pytest.raises(ValueError, match="obs, info"):
        small_model().predict_distribution(RandomEnv().reset())
    with pytest.raises(ValueError, match="NaN"):
        small_model().predict_distribution(np.full(5, np.nan))
