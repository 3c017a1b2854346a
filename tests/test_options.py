"""Double Q, Munchausen, the dueling head and noisy layers."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.special import logsumexp, softmax
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from torch import nn

from sb3_fqf import C51, FQF
from sb3_fqf.distribution import Atoms
from sb3_fqf.layers import Head, NoisyLinear
from sb3_fqf.risk import CVaR
from tests.helpers import FAMILY, VECTOR, observations, small_model


def predicting(net, values, probs):
    values, probs = th.tensor(values), th.tensor(probs)
    net.atoms = lambda obs: Atoms(values.expand(len(obs), -1, -1), probs.expand(len(obs), *values.shape))


@pytest.mark.parametrize(("double_q", "expected"), [(False, [5, 7]), (True, [2, 3])])
def test_double_q_takes_the_online_choice_at_the_targets_value(double_q, expected):
    model = small_model(double_q=double_q, gamma=1).learn(4)
    predicting(model.quantile_net, [[0.0, 0], [0, 0], [9, 9]], [0.5, 0.5])
    predicting(model.quantile_net_target, [[4.0, 6], [0, 0], [1, 2]], [0.5, 0.5])
    assert model._bellman_target(model.replay_buffer.draw(1), None).values.tolist() == [expected]


class NoisyRewards(gym.Env):
    """Two steps. The second pays noise around 0 whatever the action, so every true Q is 0."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_last = False
        return 0, {}

    def step(self, action):
        ends, self.is_last = self.is_last, True
        return 1, self.np_random.normal() * ends, ends, False, {}


def test_double_q_lowers_the_overestimate():
    def overestimate(double_q):
        settings = {"learning_rate": 0.02, "train_freq": 1, "batch_size": 32, "exploration_final_eps": 1, "gamma": 1}
        env = make_vec_env(NoisyRewards, 8)
        model = small_model(env=env, double_q=double_q, target_update_interval=400, buffer_size=300, **settings)
        estimates = [model.learn(400, reset_num_timesteps=False).predict_distribution(0).mean() for _ in range(10)]
        return np.mean(estimates[2:])

    plain = overestimate(double_q=False)
    assert plain > 0.3 and overestimate(double_q=True) < 0.5 * plain


@pytest.mark.parametrize("algorithm", [FQF, C51])
@pytest.mark.parametrize("valid", [[0, 1, 2], [0, 2]])
def test_the_munchausen_target_is_the_formula(algorithm, valid):
    model = small_model(algorithm=algorithm, munchausen=True, munchausen_temperature=0.5, gamma=0.8).learn(4)
    values, probs = np.array([[0.0, 1], [2, 0.5], [-3, -1]]), np.array([0.25, 0.75])
    predicting(model.quantile_net_target, values.tolist(), probs.tolist())
    masks = th.tensor(np.isin(range(3), valid)).expand(3, 3)
    batch = model.replay_buffer.draw(3)._replace(masks=masks, next_masks=masks, dones=th.tensor([[0.0], [0], [1]]))
    target = model._bellman_target(batch, th.tensor([0, 2, 0]))

    q = values[valid] @ probs
    pi = softmax(q / 0.5)
    rewards = 1 + 0.9 * np.array([0.5 * np.log(pi[0]), -1, 0.5 * np.log(pi[0])])  # action 2's is clipped
    # The mean of the soft value is T ln Σ exp(Q/T).
    np.testing.assert_allclose(target.mean(), rewards + np.array([0.8, 0.8, 0]) * 0.5 * logsumexp(q / 0.5), rtol=1e-5)
    if algorithm is FQF:
        soft = pi @ (values[valid] - 0.5 * np.log(pi)[:, None])
        np.testing.assert_allclose(target.values[0], rewards[0] + 0.8 * soft, rtol=1e-5)
    else:
        np.testing.assert_allclose(target.probs[0].view(3, 2)[valid], np.outer(pi, probs), rtol=1e-5)


def test_the_dueling_head_has_separate_streams():
    th.manual_seed(0)
    head, features = Head(5, n_actions=3, n_outputs=4, hidden=7, activation_fn=nn.ReLU, dueling=True), th.randn(2, 5)
    units = head.hidden(features).relu()
    value, advantages = head.value(units[:, :7]), head.output(units[:, 7:]).view(2, 3, 4)
    result = head(features)
    th.testing.assert_close(result.mean(dim=1), value)
    th.testing.assert_close(result.diff(dim=1), advantages.diff(dim=1))


@pytest.mark.parametrize("algorithm", FAMILY)
def test_dueling_reaches_each_algorithms_head(algorithm):
    model = small_model(algorithm=algorithm, policy_kwargs={"dueling": True})
    before = model.predict_distribution(np.zeros(5)).mean()
    model.quantile_net.head.value.bias.data[-1] += 3
    assert (model.predict_distribution(np.zeros(5)).mean() > before + 1).all()


def test_noise_is_factorised_and_has_its_size():
    th.manual_seed(0)
    layer = NoisyLinear(4, 3)
    layer.draws_noise = True
    with th.no_grad():
        outputs = th.stack([layer(th.cat([th.eye(4), th.zeros(1, 4)])) for _ in range(2000)])
        noise = (outputs[:, :4] - outputs[:, 4:]).mT - layer.weight
    # σ is 0.5/√4, and each of the two factors f(x) = sign(x)√|x| has the variance E|x| = √(2/π).
    assert noise.std().item() == pytest.approx(0.25 * np.sqrt(2 / np.pi), rel=0.03) and noise.mean().abs() < 0.01
    assert th.linalg.matrix_rank(noise, atol=1e-5).max() == 1


@pytest.mark.parametrize("algorithm", FAMILY)
def test_noisy_layers_explore_learn_and_stay_out_of_evaluation(algorithm):
    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    model = small_model(algorithm=algorithm, policy_kwargs={"noisy": True}, **greedy)
    sigmas = [weight for name, weight in model.quantile_net.named_parameters() if "sigma" in name]
    before, obs = [sigma.clone() for sigma in sigmas], observations(VECTOR, 1)
    model.learn(20)
    assert len(sigmas) == 4 and not any(map(th.equal, before, sigmas))
    assert len({model.predict(obs)[0].item() for _ in range(100)}) > 1
    best = model.predict_distribution(obs).mean().argmax()
    assert {model.predict(obs, deterministic=True)[0].item() for _ in range(20)} == {best}


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ({"munchausen": True, "double_q": True}, "averages over all actions"),
        ({"munchausen": True, "risk": CVaR(0.5)}, "`munchausen` does not learn"),
        ({"prioritized_replay": True, "replay_buffer_class": ReplayBuffer}, "a buffer that keeps priorities"),
        ({"prioritized_replay": True, "replay_buffer_kwargs": {"priority_exponent": 2}}, "`priority_exponent` must"),
        ({"munchausen_temperature": 0}, "`munchausen_temperature` must"),
        ({"double_q": "False"}, "`double_q` must be True or False"),
        ({"policy_kwargs": {"noisy": 0.5}}, "`noisy` must be True or False"),
    ],
)
def test_senseless_options_are_refused(kwargs, cause):
    with pytest.raises(ValueError, match=cause):
        small_model(**kwargs)
