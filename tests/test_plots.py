import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_fqf.callbacks import DistributionCallback
from sb3_fqf.distribution import Atoms
from sb3_fqf.plots import plot_calibration, plot_distributions, plot_quantile_function, record_video
from sb3_fqf.rollouts import predicted_and_realised
from tests.chains import Chain
from tests.helpers import VECTOR, RandomEnv, small_model, video_frames, weights


def model_that_predicts(values, probs, env=None, **kwargs):
    model = small_model(env=env, **kwargs)
    values = th.tensor(values, dtype=th.float32)
    shape = values.shape
    model.quantile_net.atoms = lambda obs: Atoms(
        values.expand(len(obs), *shape), th.tensor(probs).expand(len(obs), *shape)
    )
    return model


def test_the_pictures_show_the_distribution():
    model = model_that_predicts([[0, 0, 1], [5, 2, 3], [1, 1, 1]], [0.5, 0.125, 0.375])
    figure = plot_distributions(model, VECTOR.sample(), ["$", r"$\oops$", "c"])
    figure.draw_without_rendering()  # names are text, not TeX
    [ax] = figure.axes
    assert [segment[0, 0] for segment in ax.collections[1].get_segments()] == [0.375, 3.875, 1]
    colours = [patch.get_facecolor() for patch in ax.patches]
    assert colours[0] == colours[2] != colours[1]
    areas = [(patch.get_data().values - patch.get_data().baseline).sum() for patch in ax.patches]
    assert areas == pytest.approx([areas[0]] * 3)

    values, taus, _ = plot_quantile_function(model, VECTOR.sample()).axes[0].patches[0].get_data()
    assert (values.tolist(), taus.tolist()) == ([2, 3, 5], [0, 0.125, 0.5, 1])


def test_realised_returns_by_hand():
    env = make_vec_env(lambda: Chain([8.0]), 3)
    predicted, realised = predicted_and_realised(model_that_predicts([[0], [7]], [1.0], env, gamma=0.5), env, 4)
    assert realised.tolist() == [1, 2, 4, 8] * 4
    assert predicted.mean().tolist() == [7] * 16


@pytest.mark.parametrize(("length", "max_steps"), [(7, 100), (100, 7)])
def test_a_cut_off_episode_is_completed_and_its_late_steps_left_out(length, max_steps):
    model = model_that_predicts([[66]] * 3, [1.0], gamma=0.5)
    _, realised = predicted_and_realised(model, RandomEnv(length=length), 1, max_steps)
    assert realised.tolist() == [2.5, 3, 4, 6]  # 2 + 64 / 2^(steps left), while that weight is under 0.1


@pytest.mark.parametrize(("spread", "is_calibrated"), [(1, True), (0.2, False)])
def test_the_calibration_plot_tells_a_right_model_from_a_wrong_one(spread, is_calibrated):
    env = make_vec_env(lambda: Chain(np.linspace(-1, 1, 999)), 50, seed=0)
    atoms = (spread * np.linspace(-0.99, 0.99, 100)).tolist()
    figure = plot_calibration(model_that_predicts([atoms] * 2, [0.01] * 100, env, gamma=1), env, 500)
    for ax in figure.axes:
        x, y = ax.lines[0].get_data()
        assert (np.abs(x - y).max() < 0.15) == is_calibrated


def test_the_video_has_a_frame_for_each_step(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = gym.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=5)
    record_video(QRDQN("MlpPolicy", env), env, tmp_path / "new" / "episode.mp4")
    assert video_frames(tmp_path / "new" / "episode.mp4").shape == (5, 480, 960, 3)


def test_the_callback_logs_pictures_and_leaves_training_alone(tmp_path):
    def normalized(**kwargs):
        return VecNormalize(make_vec_env(lambda: RandomEnv(spaces.Box(-1, 1, (5,))), 2), **kwargs)

    callback = DistributionCallback(every=21, eval_env=normalized(training=False), n_episodes=2)
    watched = small_model(env=normalized(), tensorboard_log=str(tmp_path)).learn(48, callback)
    assert th.equal(weights(watched.policy), weights(small_model(env=normalized()).learn(48).policy))
    events = EventAccumulator(str(tmp_path / "FQF_1")).Reload()
    for name in ("actions", "quantile_function", "calibration"):
        assert [image.step for image in events.Images(f"distribution/{name}")] == [22, 42]


def test_bad_input_is_named(tmp_path):
    env = RandomEnv()
    model = small_model(env=env, tensorboard_log=str(tmp_path))
    for cause, call in [
        ("batch of 2", lambda: plot_distributions(model, np.zeros((2, 5)))),
        ("1 names for 3 actions", lambda: model.learn(4, DistributionCallback(action_names=["a"]))),
        ("`action` must", lambda: plot_quantile_function(model, np.zeros(5), 3)),
        ("render_mode", lambda: record_video(model, env, tmp_path / "episode.mp4")),
        ("tensorboard_log", lambda: small_model().learn(4, DistributionCallback())),
        ("training environment", lambda: model.learn(4, DistributionCallback(eval_env=env))),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
