"""SB3's features, used as with any of its algorithms."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_fqf import FQF
from tests.helpers import POLICIES, RandomEnv, small_model, weights


@pytest.mark.parametrize("policy", POLICIES)
def test_the_seed_decides_the_result(policy):
    first, again, other = (weights(small_model(policy, seed=seed).learn(40).policy) for seed in (1, 1, 2))
    assert th.equal(first, again) and not th.equal(first, other)


def test_subprocess_environments_give_the_same_result():
    results = []
    for vec_env_cls in (DummyVecEnv, SubprocVecEnv):
        env = make_vec_env("CartPole-v1", 2, vec_env_cls=vec_env_cls)
        results.append(weights(small_model(env=env).learn(80).policy))
        env.close()
    assert th.equal(*results)


@pytest.mark.parametrize(
    ("policy", "buffer_class"), [("MlpPolicy", ReplayBuffer), ("MultiInputPolicy", DictReplayBuffer)]
)
def test_vec_normalize_gives_the_same_result_as_with_sb3s_buffer(policy, buffer_class):
    def train(buffer_class):
        keys = ["vector"] if policy == "MultiInputPolicy" else None
        env = VecNormalize(make_vec_env(lambda: RandomEnv(POLICIES[policy]), 2), norm_obs_keys=keys)
        return small_model(policy, env, replay_buffer_class=buffer_class).learn(80)

    ours, theirs = train(None), train(buffer_class)
    assert type(theirs.replay_buffer) is buffer_class
    assert th.equal(weights(ours.policy), weights(theirs.policy))


def test_a_buffer_without_n_step_returns_says_so():
    with pytest.warns(UserWarning, match="`n_steps=3` is ignored"):
        small_model(replay_buffer_class=ReplayBuffer, n_steps=3)


def test_her_solves_bit_flipping(tmp_path):
    env = Monitor(BitFlippingEnv(n_bits=4, continuous=False, max_steps=4))
    settings = {"learning_rate": 3e-3, "batch_size": 64, "learning_starts": 100, "target_update_interval": 100}
    model = small_model(
        "MultiInputPolicy", env, {"net_arch": [64, 64]}, replay_buffer_class=HerReplayBuffer, gamma=0.9, **settings
    ).learn(2400)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model = FQF.load(tmp_path / "model", env)
    model.load_replay_buffer(tmp_path / "buffer", truncate_last_traj=False)
    assert model.replay_buffer.sample(5).rewards.shape == (5, 1)
    # The best policy gets about −1.2, and a random one about −3.4.
    assert evaluate_policy(model, env, n_eval_episodes=50)[0] > -1.8


def test_callbacks_tensorboard_and_the_progress_bar(tmp_path, capsys):
    callbacks = [
        EvalCallback(Monitor(RandomEnv()), eval_freq=20, best_model_save_path=tmp_path, verbose=0),
        CheckpointCallback(40, tmp_path, save_replay_buffer=True),
    ]
    small_model(tensorboard_log=str(tmp_path)).learn(60, callbacks, log_interval=1, progress_bar=True)
    assert callbacks[0].best_mean_reward == 7
    assert FQF.load(tmp_path / "best_model").num_timesteps == 20
    checkpoint = FQF.load(tmp_path / "rl_model_40_steps")
    checkpoint.load_replay_buffer(tmp_path / "rl_model_replay_buffer_40_steps")
    assert checkpoint.replay_buffer.size() == 39
    assert "60/60" in capsys.readouterr().out
    trained = ["loss", "fraction_loss", "mean_q", "fraction_entropy", "fraction_max_prob", "crossed_quantiles"]
    assert set(EventAccumulator(str(tmp_path / "FQF_1")).Reload().Tags()["scalars"]) >= {
        *(f"train/{name}" for name in [*trained, "learning_rate"]),
        *["rollout/exploration_rate", "rollout/ep_rew_mean", "eval/mean_reward"],
    }


def test_callbacks_see_the_rollouts_locals():
    seen = {}
    small_model().learn(4, lambda rollout, _: seen.update(rollout) or True)
    assert seen.keys() >= {"actions", "new_obs", "rewards", "dones", "infos", "total_timesteps"}


def test_training_after_a_callback_stopped_it_stores_only_real_transitions():
    model = small_model(env="CartPole-v1", learning_starts=100)
    model.learn(100, lambda *_: model.num_timesteps < 3).learn(4, reset_num_timesteps=False)
    buffer = model.replay_buffer
    obs, next_obs = buffer.observations[:6, 0], buffer.next_observations[:6, 0]
    np.testing.assert_allclose(next_obs[:, 0], obs[:, 0] + 0.02 * obs[:, 1], atol=1e-6)  # the cart's own physics


def test_set_env_moves_training_to_the_new_environment():
    model = small_model().learn(12)
    model.set_env(RandomEnv(length=2))
    model.learn(8, reset_num_timesteps=False)
    assert model.replay_buffer.dones[12:20, 0].tolist() == [False, True] * 4


@pytest.mark.parametrize(("train_freq", "gradient_steps", "updates"), [((1, "episode"), -1, 28), (5, 3, 15), (4, 0, 0)])
def test_train_freq_and_gradient_steps(train_freq, gradient_steps, updates):
    assert small_model(train_freq=train_freq, gradient_steps=gradient_steps).learn(35)._n_updates == updates


@pytest.mark.parametrize("stacks", [False, True])
def test_wrappers_outside_vec_normalize_leave_the_stored_observations_as_seen(stacks):
    space = spaces.Box(-1, 1, (5,)) if stacks else spaces.Box(0, 255, (40, 36, 3), np.uint8)
    env = VecNormalize(DummyVecEnv([lambda: RandomEnv(space, length=99)]), norm_obs=stacks)
    model, seen = small_model("MlpPolicy", VecFrameStack(env, 2) if stacks else env), []
    model.learn(20, lambda variables, _: seen.append(variables["new_obs"].copy()) or True)
    np.testing.assert_array_equal(model.replay_buffer.next_observations[:20], seen)
    batch = model.replay_buffer.sample(6, model._replay_normalizer)
    assert all(any(np.array_equal(obs, each[0]) for each in seen) for obs in batch.next_observations.numpy())
    np.testing.assert_allclose(batch.rewards, env.normalize_reward(np.ones((6, 1))), rtol=1e-6)
