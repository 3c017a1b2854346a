"""IQN and C51: what is particular to each, and that each has all that FQF has."""

import itertools
import warnings

import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import LinearSchedule

from sb3_fqf import C51, FQF, IQN, predict_distribution
from sb3_fqf.export import export_onnx
from sb3_fqf.extractors import ForegroundCNN, ImpalaCNN, MotionCNN
from sb3_fqf.return_range import ReturnRange
from sb3_fqf.risk import CVaR
from tests.chains import errors, train_on_chain
from tests.helpers import FAMILY, IMAGE, POLICIES, MaskedEnv, RandomEnv, observations, small_model, weights

RAINBOW = {"double_q": True, "prioritized_replay": True, "n_steps": 3}
HEADS = {"dueling": True, "noisy": True}


@pytest.mark.parametrize(
    ("algorithm", "law", "kwargs"), [(IQN, "uniform", {}), (C51, "two normals", {"v_min": -3, "v_max": 3})]
)
def test_it_learns_a_known_law(algorithm, law, kwargs):
    model, truth = train_on_chain(
        algorithm, law, updates=1500, seed=1, learning_rate=LinearSchedule(3e-3, 0, 1), **kwargs
    )
    w1, mean_error = errors(model, truth)
    assert w1 < 0.15 and mean_error < 0.1


def test_iqn_learns_at_random_fractions_and_acts_at_fixed_ones():
    model, read = small_model(algorithm=IQN, batch_size=500).learn(8), []
    for net in (model.quantile_net, model.quantile_net_target):
        net.head.register_forward_pre_hook(lambda _, arguments: read.append(arguments[1]))
    model.train(1, 500)
    model.predict(model.observation_space.sample(), deterministic=True)
    target, online, acting = read
    assert acting.tolist() == [[0.125, 0.375, 0.625, 0.875]] and not th.equal(target, online)
    for taus in (target, online):
        np.testing.assert_allclose(taus.flatten().sort().values, np.linspace(0, 1, 2000), atol=0.03)


def test_c51s_loss_by_hand():
    model = small_model(algorithm=C51, v_min=0, v_max=6, gamma=0.5).learn(8)
    for net, probs in [(model.quantile_net, [0.1, 0.2, 0.3, 0.4]), (model.quantile_net_target, [0.5, 1e-9, 1e-9, 0.5])]:
        net.head.output.weight.data.zero_()
        net.head.output.bias.data = th.tensor(probs).log().repeat(3)
    # The target's atoms 0 and 6 move to 4 + 0 and 4 + 3, which is clipped to 6.
    statistics, priorities = model._update(model.replay_buffer.draw(6)._replace(rewards=th.full((6, 1), 4.0)))
    cross_entropy = -0.5 * np.log(0.3 * 0.4)
    expected = {"loss": cross_entropy, "mean_q": 4, "clipped_mass": 0.5}
    assert {name: value.item() for name, value in statistics.items()} == pytest.approx(expected, rel=1e-5)
    assert priorities.tolist() == pytest.approx([cross_entropy - np.log(2)] * 6, rel=1e-4)


def test_c51_has_the_papers_defaults_and_says_when_returns_do_not_fit():
    model = C51("MlpPolicy", "CartPole-v1", seed=0)
    np.testing.assert_allclose(model.predict_distribution(np.zeros(4)).values[0], np.linspace(-10, 10, 51), atol=1e-6)
    with pytest.warns(UserWarning, match=r"outside \[v_min, v_max\] = \[-10, 10\]") as caught:
        model.learn(200)
    assert len(caught) == 1
    C51("MlpPolicy", "CartPole-v1", v_min=0, v_max=100).learn(200)


@pytest.mark.parametrize(
    ("rewards", "is_cut_off", "found"),
    [
        ([1, 2], False, None),  # exactly at the bound
        ([-4, 3], False, "3"),
        ([0, -3, 0], False, "-3"),
        ([2.5], True, None),  # what follows might be −2
        ([3.5], True, "2.5"),
        ([1.5] * 1000, None, "3"),  # an episode that does not end
    ],
)
def test_which_returns_are_surely_outside_the_range(rewards, is_cut_off, found):
    watcher = ReturnRange(-2, 2, gamma=0.5, n_envs=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step, reward in enumerate(rewards, 1):
            ends = step == len(rewards) and is_cut_off is not None
            watcher.watch(np.array([reward]), np.array([ends]), [{"TimeLimit.truncated": is_cut_off}])
    assert [str(each.message).split()[4] for each in caught] == ([found] if found else [])


@pytest.mark.parametrize(("algorithm", "policy"), list(itertools.product(FAMILY, POLICIES)))
def test_every_way_of_saving_keeps_the_model(tmp_path, algorithm, policy):
    own = {"v_min": -1, "v_max": 30} if algorithm is C51 else {}
    model = small_model(policy, None, HEADS, algorithm, risk=CVaR(0.5), **RAINBOW, **own).learn(20)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    model.quantile_net.save(tmp_path / "net")
    model.save_pretrained(tmp_path / "repository", n_eval_episodes=1)
    env, obs = RandomEnv(POLICIES[policy]), observations(POLICIES[policy], 5)
    models = [algorithm.load(tmp_path / "model", env), algorithm.from_pretrained(tmp_path / "repository", env)]
    expected = model.predict_distribution(obs)
    for loaded in (*models, type(model.policy).load(tmp_path / "policy")):
        z = predict_distribution(loaded, obs)
        np.testing.assert_array_equal([z.values, z.probs], [expected.values, expected.probs])
    for loaded in (model, *models, type(model.quantile_net).load(tmp_path / "net")):
        np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], expected.cvar(0.5).argmax(1))
    for loaded in models:
        assert loaded.learn(20, reset_num_timesteps=False)._n_updates > model._n_updates and loaded.double_q


@pytest.mark.parametrize(("saver", "loader"), [(FQF, IQN), (IQN, C51), (C51, FQF)])
def test_another_algorithms_file_is_named(tmp_path, saver, loader):
    small_model(algorithm=saver).save(tmp_path / "model")
    with pytest.raises(ValueError, match="belongs to another algorithm"):
        loader.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("algorithm", "policy", "policy_kwargs"),
    [
        (IQN, "MlpPolicy", HEADS),
        (FQF, "CnnPolicy", {"features_extractor_class": ForegroundCNN}),
        (FQF, "CnnPolicy", {"features_extractor_class": MotionCNN}),
        (C51, "CnnPolicy", {"features_extractor_class": ImpalaCNN, "features_extractor_kwargs": {"width": 1}, **HEADS}),
    ],
)
def test_onnx_agrees(tmp_path, algorithm, policy, policy_kwargs):
    model, obs = small_model(policy, None, policy_kwargs, algorithm).learn(12), observations(POLICIES[policy], 5)
    export_onnx(model, tmp_path / "policy.onnx")
    actions, values, probs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})
    z = model.predict_distribution(obs)
    np.testing.assert_allclose([values, probs], [z.values, z.probs], atol=1e-5)
    np.testing.assert_array_equal(actions, model.predict(obs, deterministic=True)[0])


@pytest.mark.parametrize("algorithm", FAMILY)
@pytest.mark.parametrize("seed", range(6))
def test_any_options_combine_and_a_seed_repeats(algorithm, seed):
    rng = np.random.default_rng([seed, FAMILY.index(algorithm)])
    dueling, noisy, prioritized, masked, n_steps = rng.integers(2, size=5).tolist()
    options = [{}, {"double_q": True}, {"munchausen": True}][seed % 3] | {"prioritized_replay": prioritized}

    def trained(n_timesteps):
        env = MaskedEnv() if masked else RandomEnv(IMAGE, spaces.Discrete(2))
        heads = {"dueling": dueling, "noisy": noisy}
        model = small_model("MlpPolicy", env, heads, algorithm, n_steps=1 + 2 * n_steps, **options)
        return weights(model.learn(n_timesteps).quantile_net)

    assert th.equal(trained(24), after := trained(24)) and after.isfinite().all() and not th.equal(trained(4), after)


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ({"v_min": 3, "v_max": 3}, "`v_max` must be a finite number > 3"),
        ({"v_min": -np.inf}, "`v_min` must be"),
        ({"policy_kwargs": {"v_max": 5}}, "`v_max` is an argument of C51"),
        ({"policy_kwargs": {"n_quantiles": 1}}, "`n_quantiles` must be"),
    ],
)
def test_an_impossible_support_is_refused(kwargs, cause):
    with pytest.raises(ValueError, match=cause):
        small_model(algorithm=C51, **kwargs)
