"""The update: its target, its losses and where their gradients go."""

import copy
import inspect

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN

from sb3_fqf import FQF
from sb3_fqf.distribution import Atoms
from tests.helpers import PAPER, POLICIES, RandomEnv, small_model, weights


def scrambled_model(**kwargs):
    """A model whose fractions are far from uniform and whose two networks differ, with a batch of its replay."""
    model = small_model(learning_starts=100, gamma=0.8, **kwargs).learn(40)
    for parameter in model.policy.parameters():
        parameter.data.normal_(std=0.4)
    batch = model.replay_buffer.draw(6)
    return model, batch._replace(dones=th.tensor([[0.0], [1], [0], [0], [1], [0]]), rewards=th.randn(6, 1))


def naive_gradients(model, batch):
    """The update's gradients, one sample, atom and target atom at a time."""
    net, target_net = copy.deepcopy(model.quantile_net), model.quantile_net_target

    def weight_of(tau):
        return 1.02 / (4 * tau * (1 - tau) + 0.02) if model.kappa == "auto" else 1

    def read(network, obs):
        features = network.encode(obs[None])
        probs = network.fraction_proposal(features).probs[0]
        taus = [probs[:i].sum() for i in range(5)]
        points = [(taus[i // 2] + taus[(i + 1) // 2]) / 2 for i in range(1, 8)]  # τ̂₀, τ₁, τ̂₁, ..., τ̂₃
        copies = [features.clone() for _ in points]
        for tau, each in zip(points, copies, strict=True):
            if each.requires_grad:  # the encoder does not feel the tail weights
                each.register_hook(lambda gradient, tau=tau: gradient / weight_of(tau.item()))
        return probs, points, [network.head(x, tau.view(1, 1))[0, :, 0] for x, tau in zip(copies, points, strict=True)]

    samples = []
    for obs, action, next_obs, done, reward in zip(*batch[:5], strict=True):
        with th.no_grad():
            next_probs, _, next_values = read(target_net, next_obs)
            best = sum(p * value for p, value in zip(next_probs, next_values[::2], strict=True)).argmax()
            targets = th.cat([reward + 0.8 * (1 - done) * value[best] for value in next_values[::2]])
        probs, points, values = read(net, obs)
        values = [value[action.item()] for value in values]
        error = (next_probs @ targets - probs @ th.stack(values[::2])).item()
        samples.append((probs, points, values, next_probs, targets, error))

    n_read = int(np.ceil(6 * (model.boundary_share or 1)))
    error_scale = np.sqrt(0.01 * np.mean([sample[-1] ** 2 for sample in samples + samples[:n_read]]))
    loss = 0
    for row, (probs, points, values, next_probs, targets, error) in enumerate(samples):
        trained = range(7) if model.train_boundaries and row < n_read else range(0, 7, 2)
        for i in trained:
            for p, y in zip(next_probs, targets, strict=True):
                delta = y - values[i]
                size = delta.abs() if model.kappa == "auto" else delta**2 / 2 if abs(delta) < 1 else delta.abs() - 0.5
                tau = points[i].item()
                loss += weight_of(tau) * p * abs(tau - float(delta < 0)) * size / 6
            if model.kappa == "auto":
                loss -= 0.4 * error / error_scale * values[i] / 6
        ordered = sorted(value.item() for value in values)
        if row < n_read:
            loss += sum((2 * ordered[i] - ordered[i - 1] - ordered[i + 1]) * points[i] for i in (1, 3, 5)) / n_read
        loss += model.fraction_entropy_coef * (probs * probs.log()).sum() / 6
    return th.autograd.grad(loss, list(net.parameters()))


@pytest.mark.parametrize("kwargs", [{}, {"boundary_share": 0.25}, {"fraction_entropy_coef": 0.3}, PAPER])
@pytest.mark.parametrize("seed", range(2))
def test_an_update_has_the_gradients_of_the_naive_algorithm(kwargs, seed):
    model, batch = scrambled_model(seed=seed, **kwargs)
    expected = naive_gradients(model, batch)
    model._update(batch)
    for parameter, gradient in zip(model.quantile_net.parameters(), expected, strict=True):
        assert gradient.abs().max() > 0
        th.testing.assert_close(parameter.grad, gradient, rtol=1e-3, atol=1e-5)
    assert all(parameter.grad is None for parameter in model.quantile_net_target.parameters())


def test_the_fraction_loss_never_reaches_the_features():
    gradients = []
    for coefficient in (0, 100):
        model, batch = scrambled_model(fraction_entropy_coef=coefficient)
        model._update(batch)
        gradients.append(th.cat([parameter.grad.flatten() for parameter in model.policy.value_parameters()]))
    assert th.equal(*gradients)


def test_target_by_hand_in_one_pass():
    model, batch = scrambled_model()
    values = th.tensor([[0.0, 0, 0, 12], [1, 2, 3, 4], [2, 2, 2, 2]]).expand(6, 3, 4)
    probs = th.tensor([0.1, 0.2, 0.6, 0.1]).expand(6, 3, 4)  # Q = 1.2, 2.7, 2; the plain means prefer action 0
    passes = []
    model.quantile_net_target.atoms = lambda obs: passes.append(obs) or Atoms(values, probs)
    target = model._bellman_target(batch._replace(rewards=th.ones(6, 1)), None)
    th.testing.assert_close(target.values[:2], th.tensor([[1.8, 2.6, 3.4, 4.2], [1, 1, 1, 1]]))
    assert th.equal(target.probs, probs[:, 0])
    model._update(batch)
    assert len(passes) == 2


def test_logged_statistics_describe_the_batch():
    model, batch = scrambled_model()
    with th.no_grad():
        values, probs = (x.numpy() for x in model.quantile_net.atoms(batch.observations).of(batch.actions))
    model.replay_buffer.sample = lambda *_, **__: batch
    model.train(1, 6)
    logged = model.logger.name_to_value
    assert logged["train/mean_q"] == pytest.approx((values * probs).sum(1).mean(), abs=1e-5)
    assert logged["train/fraction_entropy"] == pytest.approx(-(probs * np.log(probs)).sum(1).mean(), abs=1e-5)
    assert logged["train/fraction_max_prob"] == pytest.approx(probs.max(1).mean(), abs=1e-5)
    assert logged["train/crossed_quantiles"] == pytest.approx((np.diff(values) < 0).mean())
    assert logged["train/loss"] > 0 and logged["train/fraction_loss"] != 0


def test_max_grad_norm_clips_the_values_gradient():
    model, batch = scrambled_model(max_grad_norm=0.01)
    model._update(batch)
    norm = th.cat([parameter.grad.flatten() for parameter in model.policy.value_parameters()]).norm()
    assert norm.item() == pytest.approx(0.01, rel=1e-3)


def test_the_target_network_follows_on_schedule():
    model = small_model(target_update_interval=30, tau=0.25, train_freq=1)
    initial = weights(model.quantile_net_target)
    model.learn(29)
    assert th.equal(weights(model.quantile_net_target), initial)
    online = weights(model.quantile_net)
    model.learn(1, reset_num_timesteps=False)
    th.testing.assert_close(weights(model.quantile_net_target), 0.75 * initial + 0.25 * online)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("n_quantiles", "batch_size", "n_actions"), [(1, 1, 1), (2, 1, 3), (1, 5, 2)])
def test_the_smallest_sizes_train(policy, n_quantiles, batch_size, n_actions):
    env = RandomEnv(POLICIES[policy], spaces.Discrete(n_actions))
    model = small_model(policy, env, {"n_quantiles": n_quantiles}, batch_size=batch_size)
    before = weights(model.quantile_net)
    after = weights(model.learn(20).quantile_net)
    assert after.isfinite().all() and not th.equal(before, after)
    assert np.isfinite(list(model.logger.name_to_value.values())).all()


def test_the_constructor_starts_with_qrdqns_arguments():
    theirs, ours = (list(inspect.signature(cls).parameters.values()) for cls in (QRDQN, FQF))
    assert [(p.name, p.kind) for p in ours[: len(theirs)]] == [(p.name, p.kind) for p in theirs]
    assert all(p.kind is p.KEYWORD_ONLY for p in ours[len(theirs) :])
    assert [a.name for a, b in zip(ours, theirs, strict=False) if a.default != b.default] == ["exploration_fraction"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("kappa", value) for value in (-1, np.inf, np.nan, "huber", None)],
        ("precision", "float16"),
        ("fraction_lr_scale", -1),
        ("fraction_entropy_coef", -1),
        ("boundary_share", 0),
        ("train_boundaries", "no"),
        ("learning_rate", -1e-3),
        ("buffer_size", 0),
        ("learning_starts", -1),
        ("batch_size", 2.5),
        ("tau", 2),
        ("gamma", 1.01),
        ("train_freq", 0),
        ("gradient_steps", -2),
        ("n_steps", 0),
        ("n_steps", 10**9),
        ("target_update_interval", 0),
        ("exploration_fraction", -0.1),
        ("exploration_final_eps", 1.5),
        ("max_grad_norm", 0),
    ],
)
def test_impossible_arguments_are_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"`{name}` must be"):
        small_model(**{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_quantiles", value) for value in (0, 10**9, 2.5)],
        ("n_cosines", 0),
        ("logit_bound", 0),
        ("net_arch", [0]),
        ("net_arch", {"pi": [8]}),
    ],
)
def test_impossible_policy_arguments_are_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"`{name}` must be"):
        small_model(policy_kwargs={name: value})


def test_continuous_actions_are_refused():
    with pytest.raises(AssertionError, match=r"only supports .*Discrete.* Box"):
        FQF("MlpPolicy", "Pendulum-v1")


def test_whole_floats_and_numpy_numbers_are_accepted(tmp_path):
    model = small_model(buffer_size=1e6, batch_size=np.int64(8), train_freq=np.int64(2), learning_rate=np.float32(0.01))
    model.learn(2e1).save(tmp_path / "model")
    assert FQF.load(tmp_path / "model").replay_buffer.buffer_size == 1_000_000
