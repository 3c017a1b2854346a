"""The native Atari environment, against SB3's wrappers and a bare emulator."""

import signal
from contextlib import suppress

import cv2
import gymnasium as gym
import numpy as np
import psutil
import pytest
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_fqf import FQF
from sb3_fqf.atari import make_atari_vec_env
from sb3_fqf.plots import record_video
from tests.helpers import small_model, video_frames
from tests.processes import Process

BREAKOUT, NOOP, FIRE = "BreakoutNoFrameskip-v4", 0, 1


def sb3s(env_id, **kwargs):
    return VecFrameStack(make_atari_env(env_id, seed=0, **kwargs), 4)


def play_a_game(env, action):
    """The observations, rewards, dones and infos of one environment that holds `action` down."""
    env.reset()
    steps = []
    while not (steps and "episode" in steps[-1][3]):
        assert len(steps) < 2000, "the game has stalled"
        steps.append([each[0] for each in env.step(np.array([action]))])
    return zip(*steps, strict=True)


def play_at_random(env, n_steps):
    rng = np.random.default_rng(0)
    return np.array([env.reset()] + [env.step(rng.integers(4, size=env.num_envs))[0] for _ in range(n_steps)])


class Holds:
    def __init__(self, action):
        self.action = action

    def predict(self, obs, **_):
        return np.full(len(obs), self.action), None


@pytest.mark.parametrize(("game", "action", "lives"), [("Breakout", NOOP, 5), ("SpaceInvaders", FIRE, 3)])
def test_lives_and_scores_are_those_of_sb3s_wrappers(game, action, lives):
    env_id, results = f"{game}NoFrameskip-v4", []
    for env in (make_atari_vec_env(env_id, noop_max=0), sb3s(env_id, wrapper_kwargs={"noop_max": 0})):
        _, rewards, dones, infos = play_a_game(env, action)
        ends = [info for info, done in zip(infos, dones, strict=True) if done]
        assert [info["lives"] for info in ends] == list(range(lives))[::-1]
        assert all(("terminal_observation" in info) == done for info, done in zip(infos, dones, strict=True))
        assert not any(info["TimeLimit.truncated"] for info in infos)
        assert set(rewards) <= {0, 1} and rewards[0].dtype == np.float32
        results.append((infos[-1]["episode"]["r"], sum(rewards)))
    assert results[0] == results[1]
    assert game == "Breakout" or results[0][0] > results[0][1] > 0


def test_frames_and_the_observation_at_the_time_limit_are_those_of_sb3s_wrappers():
    # Skiing has no FIRE, so the two play the very same frames.
    limit = {"max_num_frames_per_episode": 40}
    theirs = sb3s("SkiingNoFrameskip-v4", env_kwargs=limit, wrapper_kwargs={"noop_max": 0})
    expected, _, expected_dones, expected_infos = play_a_game(theirs, 1)
    observations, _, dones, infos = play_a_game(make_atari_vec_env("SkiingNoFrameskip-v4", noop_max=0, **limit), 1)
    assert dones == expected_dones and infos[-1]["episode"]["l"] == 10
    assert infos[-1]["TimeLimit.truncated"] and expected_infos[-1]["TimeLimit.truncated"]
    ours = np.array([*observations, infos[-1]["terminal_observation"]])
    sb3 = np.array([*expected, expected_infos[-1]["terminal_observation"]]).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(ours, sb3)
    assert (ours[-1, -1] != ours[-1, -2]).any()
    assert not observations[-1][:3].any() and observations[-1][3].any()


@pytest.mark.parametrize("env_id", [BREAKOUT, "ALE/Breakout-v5"])
def test_evaluation_plays_the_same_game_as_one_episode(env_id):
    observations, _, dones, infos = play_a_game(make_atari_vec_env(env_id, seed=1), NOOP)
    whole, _, whole_dones, whole_infos = play_a_game(make_atari_vec_env(env_id, seed=1, evaluation=True), NOOP)
    np.testing.assert_array_equal(observations, whole)
    assert (sum(dones), sum(whole_dones)) == (5, 1)
    assert 100 < infos[-1]["episode"]["l"] == whole_infos[-1]["episode"]["l"] == len(whole) < 200  # 4 frames a step
    for step in np.flatnonzero(dones)[:-1]:
        np.testing.assert_array_equal(infos[step]["terminal_observation"], whole[step])
    np.testing.assert_array_equal(infos[-1]["terminal_observation"][:3], observations[-2][1:])


def test_a_life_lost_at_the_time_limit_is_terminal_only_in_training():
    _, _, dones, _ = play_a_game(make_atari_vec_env(BREAKOUT, seed=0), NOOP)
    limit = 4 * (dones.index(True) + 1)
    for evaluation in (False, True):
        env = make_atari_vec_env(BREAKOUT, seed=0, evaluation=evaluation, max_num_frames_per_episode=limit)
        *_, infos = play_a_game(env, NOOP)
        assert (infos[-1]["TimeLimit.truncated"], infos[-1]["lives"]) == (evaluation, 4)
        assert not env.step(np.array([NOOP]))[2][0]


def test_whole_unclipped_games_are_evaluated_and_logged(tmp_path):
    env_id, settings = "SpaceInvadersNoFrameskip-v4", {"seed": 0, "max_num_frames_per_episode": 1200}
    _, rewards, _, infos = play_a_game(make_atari_vec_env(env_id, evaluation=True, **settings), FIRE)
    assert sum(rewards) == infos[-1]["episode"]["r"] and max(rewards) > 1
    env = make_atari_vec_env(env_id, monitor_dir=tmp_path / "new", **settings)
    scores, lengths = evaluate_policy(Holds(FIRE), env, 2, return_episode_rewards=True)
    env.close()
    assert scores[0] == sum(rewards) and lengths == [300, 300]
    assert load_results(str(tmp_path / "new")).r.tolist() == scores


def test_games_end_one_by_one_and_their_pictures_keep_up():
    env = make_atari_vec_env("ALE/Breakout-v5", 2, seed=0, max_num_frames_per_episode=520)
    rng, steps, endings = np.random.default_rng(0), np.zeros(2), set()
    for n_steps in (330, 5):
        env.reset()
        steps[:] = 0
        for step in range(n_steps):
            observations, _, _, infos = env.step(np.array([NOOP, rng.integers(4)]))
            steps += 1
            for i in np.flatnonzero(["episode" in info for info in infos]):
                assert infos[i]["episode"]["l"] == steps[i]
                endings.add(infos[i]["TimeLimit.truncated"])
                steps[i] = 0
            if step % 40 == 4:
                for picture, stack in zip(env.get_images(), observations, strict=True):
                    grey = cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (84, 84), interpolation=cv2.INTER_AREA)
                    assert np.abs(grey.astype(int) - stack[-1]).max() <= 2
    assert endings == {False, True}
    assert env.render().shape == (420, 160, 3) and np.ptp(env.render(), axis=-1).any()


def test_the_window_shows_the_game():
    import pygame

    env = make_atari_vec_env(BREAKOUT, render_mode="human")
    play_at_random(env, 2)
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    np.testing.assert_array_equal(shown[::3, ::3], env.get_images()[0])
    env.close()
    assert pygame.display.get_surface() is None


def test_the_seed_and_the_ids_sticky_actions_decide_the_run():
    env = make_atari_vec_env("ALE/Breakout-v5", 2, seed=2**32 - 1)
    first = play_at_random(env, 30)
    assert (first[:, 0] != first[:, 1]).any() and (first != play_at_random(env, 30)).any()
    env.seed(np.uint32(2**32 - 1))
    np.testing.assert_array_equal(play_at_random(env, 30), first)

    def depends_on_the_seed(env):
        first = play_at_random(env, 30)
        env.seed(2**32)
        return (first != play_at_random(env, 30)).any()

    assert depends_on_the_seed(make_atari_vec_env("ALE/Freeway-v5", seed=0, noop_max=0, full_action_space=True))
    assert not depends_on_the_seed(
        make_atari_vec_env("FreewayNoFrameskip-v4", seed=0, noop_max=0, full_action_space=True)
    )


def interrupt_steps():
    env = make_atari_vec_env(BREAKOUT, 2, seed=0)
    expected = play_at_random(env, 10)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.linspace(1e-5, 1e-3, 300):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                env.step(np.array([NOOP, FIRE]))
    env.seed(0)
    np.testing.assert_array_equal(play_at_random(env, 10), expected)


def test_it_still_works_after_ctrl_c_at_any_moment(tmp_path):
    Process(tmp_path, interrupt_steps).ends_with(0)


def test_a_model_moves_between_the_two_environments(tmp_path):
    limit = {"max_num_frames_per_episode": 80}
    ours, theirs = make_atari_vec_env(BREAKOUT, **limit), sb3s(BREAKOUT, env_kwargs=limit)
    for source, target in ((ours, theirs), (theirs, ours)):
        model = small_model("CnnPolicy", source).learn(12)
        model.save(tmp_path / "model.zip")
        assert model.predict(target.reset())[0].shape == (1,)
        model.set_env(target)
        assert model.learn(4, reset_num_timesteps=False).num_timesteps == 16
        loaded = FQF.load(tmp_path / "model.zip", target)
        assert len(evaluate_policy(loaded, target, 1, return_episode_rewards=True)[0]) == 1

    callback = EvalCallback(make_atari_vec_env(BREAKOUT, evaluation=True, **limit), None, None, 1, 4, str(tmp_path))
    model.learn(4, callback)
    assert callback.evaluations_length == [[20]]
    record_video(model, ours, tmp_path / "game.mp4", ours.env_method("get_action_meanings")[0], max_steps=2)
    assert len(video_frames(tmp_path / "game.mp4")) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"env_id": "ALE/Pongg-v5"}, "Did you mean"),
        ({"env_id": "CartPole-v1"}, "not an Atari id"),
        ({"env_id": "Pong-v4"}, r"skips \(2, 5\) frames"),
        ({"env_id": None}, "not an Atari id"),
        ({"n_envs": 0}, "`n_envs` must be"),
        ({"seed": -1}, "`seed` must be"),
        ({"evaluation": "False"}, "`evaluation` must be"),
        ({"render_mode": "ansi"}, "`render_mode` must be"),
        ({"repeat_action_probability": 2}, "`repeat_action_probability` must be"),
        ({"frameskip": 1}, "no setting `frameskip`"),
    ],
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make_atari_vec_env(**{"env_id": BREAKOUT} | arguments)


def test_misuse_raises_and_closing_ends_the_threads():
    env = make_atari_vec_env(BREAKOUT)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.array([0]))
    env.reset()
    for actions in ([4], [-1], [0, 0], [0.5], []):
        with pytest.raises(ValueError, match="1 integers from 0 to 3"):
            env.step(actions)
    n_threads = psutil.Process().num_threads()
    env.close()
    assert psutil.Process().num_threads() < n_threads
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.array([0]))
    assert play_at_random(env, 1).shape == (2, 1, 4, 84, 84)
