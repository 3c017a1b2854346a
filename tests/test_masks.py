import numpy as np
import pytest
import torch as th
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_fqf import FQF
from sb3_fqf.distribution import Atoms
from sb3_fqf.masks import FinalActionMasks
from sb3_fqf.rollouts import predicted_and_realised
from tests.helpers import FAMILY, MaskedEnv, observations, small_model, weights


@pytest.mark.parametrize("algorithm", FAMILY)
def test_no_invalid_action_is_ever_taken(tmp_path, algorithm):
    # The environment raises on one: in the warm-up, in exploring, in greedy steps and in each evaluation.
    model = small_model(env=make_vec_env(MaskedEnv, 3), algorithm=algorithm, exploration_fraction=1, learning_starts=60)
    callback = MaskableEvalCallback(make_vec_env(MaskedEnv), eval_freq=40, n_eval_episodes=2, verbose=0)
    model.learn(240, callback)
    assert callback.best_mean_reward == evaluate_policy(model, make_vec_env(MaskedEnv, 2), 4)[0] == 7
    assert len(predicted_and_realised(model, MaskedEnv(), 3)[1]) > 0
    model.save_pretrained(tmp_path / "repository", n_eval_episodes=3)
    with pytest.raises(AssertionError, match="invalid action"):
        small_model(env=MaskedEnv(), use_masking=False).learn(50)


def test_predict_takes_the_best_valid_action_and_explores_uniformly():
    model = small_model(env=MaskedEnv())
    obs = observations(model.observation_space, 3000)
    masks, q = MaskedEnv.masks_at(obs), model.predict_distribution(obs).mean()
    for predictor in (model, model.policy):
        actions, _ = predictor.predict(obs, deterministic=True, action_masks=masks)
        np.testing.assert_array_equal(actions, 2 + np.where(masks, q, -np.inf).argmax(1))
    assert model.predict(obs[0], action_masks=[0, 1, 0])[0].tolist() == 3
    model.exploration_rate = 1
    shares = np.bincount(model.predict(obs, action_masks=[True, False, True])[0]) / 3000
    assert shares == pytest.approx([0, 0, 0.5, 0, 0.5], abs=0.03)


@pytest.mark.parametrize("options", [{}, {"double_q": True}, {"munchausen": True, "munchausen_scale": 0}])
@pytest.mark.parametrize("n_steps", [1, 3])
def test_the_target_bootstraps_only_from_valid_actions_at_time_limits_too(tmp_path, options, n_steps):
    def make():
        return small_model(env=make_vec_env(lambda: MaskedEnv(length=4), 2), n_steps=n_steps, gamma=1, **options)

    make().learn(80).save_replay_buffer(tmp_path / "buffer")
    model = make()
    model.load_replay_buffer(tmp_path / "buffer")
    values = th.tensor([[100.0], [200], [300]])
    for net in (model.quantile_net, model.quantile_net_target):
        net.atoms = lambda obs: Atoms(values.expand(len(obs), 3, 1), th.ones(len(obs), 3, 1))
    batch = model.replay_buffer.draw(400)
    np.testing.assert_array_equal(batch.masks, MaskedEnv.masks_at(batch.observations.numpy()))
    best_valid = (MaskedEnv.masks_at(batch.next_observations.numpy()) * [100, 200, 300]).max(1, keepdims=True)
    target = model._bellman_target(batch, batch.actions.flatten() - 2)
    np.testing.assert_allclose(target.values - batch.rewards, best_valid, rtol=1e-6)


@pytest.mark.parametrize("wrapper", [None, FinalActionMasks])
def test_in_subprocesses_a_time_limit_is_learned_from_only_if_its_mask_is_reported(wrapper):
    env = make_vec_env(lambda: MaskedEnv(length=1), vec_env_cls=SubprocVecEnv, wrapper_class=wrapper)
    model = small_model(env=env)
    before = weights(model.quantile_net.head)
    assert th.equal(before, weights(model.learn(20).quantile_net.head)) == (wrapper is None)
    env.close()


def test_it_learns_sb3_contribs_masked_task():
    env = make_vec_env(lambda: InvalidActionEnvDiscrete(dim=6, n_invalid_actions=3, ep_length=20), 8, seed=0)
    model = small_model(env=env, policy_kwargs={"net_arch": [32, 32]}, learning_rate=0.01, train_freq=1, batch_size=32)
    assert evaluate_policy(model.learn(1600), env, 8)[0] > 19


class DeadEnd(MaskedEnv):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal = is_terminal

    def step(self, action):
        obs, reward, *_ = super().step(action)
        return obs, reward, self.is_terminal and self.steps == 3, False, {}

    def action_masks(self):
        return super().action_masks() & (self.steps < 3)


def test_a_state_without_a_valid_action_must_be_terminal():
    assert weights(small_model(env=DeadEnd(is_terminal=True), munchausen=True).learn(40).policy).isfinite().all()
    model = small_model(env=DeadEnd(is_terminal=False))
    with pytest.raises(ValueError, match="allows no action in state 0 of 1, which is not terminal"):
        model.learn(40)
    assert model.replay_buffer.size() == 2


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        ([1, 0], r"shape \(2, 3\)"),
        ([[1, 0, 0]] * 3, "shape"),
        ([0, 2, 1], "only True and False"),
        ([0] * 3, "no action"),
    ],
)
def test_bad_masks_are_named(masks, cause):
    with pytest.raises(ValueError, match=cause):
        small_model(env=MaskedEnv()).predict(np.zeros((2, 3)), action_masks=masks)


def test_a_buffer_that_cannot_hold_masks_is_refused():
    with pytest.raises(ValueError, match="ReplayBuffer cannot store"):
        FQF("MlpPolicy", MaskedEnv(), replay_buffer_class=ReplayBuffer).learn(1)
