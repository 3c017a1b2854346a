import errno
import json
import random
import resource
import signal
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as th
from sb3_contrib import QRDQN
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_fqf import FQF, learn_resumably
from sb3_fqf.checkpoints.files import checkpoint_paths
from sb3_fqf.checkpoints.training import sole_use_of
from sb3_fqf.saving import FORMAT_VERSION
from tests.helpers import IMAGE, RandomEnv, small_model, weights
from tests.processes import Process


class Crash(Exception):
    pass


class Watch(BaseCallback):
    """Keeps a copy of the run's state at the start of each rollout, and crashes when asked."""

    def __init__(self, crash_at=None):
        super().__init__()
        self.crash_at, self.states = crash_at, {}

    def _on_rollout_start(self):
        model, buffer = self.model, self.model.replay_buffer
        moments = [state["exp_avg"].flatten() for each in model._optimizers() for state in each.state.values()]
        self.states[model.num_timesteps] = {
            "weights": weights(model.policy).numpy(),
            "moments": th.cat([th.zeros(0), *moments]).numpy(),
            "rewards": buffer.rewards[: buffer.size()].copy(),
            "observations": buffer.observations[: buffer.size()].copy(),
            "return_variance": model.get_vec_normalize_env().ret_rms.var,
            "schedules": (model.exploration_rate, model.lr_schedule(model._current_progress_remaining)),
            "counters": (model._n_calls, model._n_updates, model._episode_num, len(model.ep_info_buffer)),
        }

    def _on_step(self):
        if self.num_timesteps == self.crash_at:
            raise Crash
        return True


def scheduled_model(**kwargs):
    env = VecNormalize(make_vec_env(RandomEnv, 2))
    return small_model(env=env, learning_rate=LinearSchedule(0.01, 0, 1), exploration_fraction=0.9, **kwargs)


def crash(model, folder, at, *callbacks):
    with pytest.raises(Crash):
        learn_resumably(model, 400, folder, [*callbacks, watch := Watch(at)], every_steps=80)
    return watch.states


def test_a_resumed_run_has_the_saved_state_and_the_unbroken_schedules(tmp_path):
    before = crash(scheduled_model(), tmp_path, 200)
    model = learn_resumably(scheduled_model(), 99_999, tmp_path, after := Watch())
    assert min(after.states) == 160 and model.num_timesteps == 400
    np.testing.assert_equal(after.states[160], before[160])

    unbroken = scheduled_model().learn(400, watch := Watch())
    assert [state["schedules"] for state in after.states.values()] == [
        watch.states[steps]["schedules"] for steps in after.states
    ]
    assert model._n_updates == unbroken._n_updates
    assert model.env.obs_rms.count == pytest.approx(unbroken.env.obs_rms.count + 2)  # one more reset


def test_a_finished_run_only_loads_its_result(tmp_path):
    model = learn_resumably(scheduled_model(), 200, tmp_path, every_steps=40)
    [path] = checkpoint_paths(tmp_path)
    written = path.stat().st_mtime_ns
    again = learn_resumably(scheduled_model(), 200, tmp_path, watch := Watch())
    assert not watch.states and path.stat().st_mtime_ns == written
    assert th.equal(weights(again.policy), weights(model.policy)) and th.equal(
        weights(FQF.load(path).policy), weights(model.policy)
    )


@pytest.mark.parametrize("algorithm", [QRDQN, PPO])
def test_other_algorithms_resume(tmp_path, algorithm):
    settings = {"n_steps": 8, "batch_size": 8} if algorithm is PPO else {"buffer_size": 100}

    def run(callback):
        model = algorithm("MlpPolicy", RandomEnv(), device="cpu", **settings)
        return learn_resumably(model, 64, tmp_path, callback, every_steps=16)

    with pytest.raises(ZeroDivisionError):
        run(lambda variables, _: 1 / (variables["self"].num_timesteps - 40))
    seen = []
    run(lambda variables, _: seen.append(variables["self"].num_timesteps) or True)
    assert seen == list(range(33, 65))


def test_the_best_model_and_tensorboard_folder_outlive_a_crash(tmp_path):
    def evaluator(length):
        env = VecNormalize(make_vec_env(lambda: RandomEnv(length=length)))
        return EvalCallback(env, eval_freq=30, best_model_save_path=tmp_path, log_path=tmp_path, verbose=0)

    board = str(tmp_path / "board")
    improving = evaluator(5)

    def improve_after_the_last_checkpoint(variables, _):
        if variables["self"].num_timesteps == 170:
            improving.eval_env.envs[0].env.length = 9
        return True

    crash(
        scheduled_model(tensorboard_log=board),
        tmp_path,
        200,
        ConvertCallback(improve_after_the_last_checkpoint),
        improving,
    )
    (tmp_path / "board" / "FQF_2").mkdir()
    learn_resumably(scheduled_model(tensorboard_log=board), 400, tmp_path, evaluator(7))

    assert FQF.load(tmp_path / "best_model").num_timesteps == 180
    with np.load(tmp_path / "evaluations.npz") as evaluations:
        assert evaluations["timesteps"].tolist() == [60, 120, 180, 240, 300, 360]
        assert evaluations["results"].mean(axis=1).tolist() == [5, 5, 7, 7, 7, 7]
    assert [len(list(folder.iterdir())) for folder in sorted(Path(board).iterdir())] == [2, 0]


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:999] + b"?" + data[1000:]])
def test_a_damaged_checkpoint_gives_way_to_the_spare_and_never_to_a_fresh_start(tmp_path, damage):
    crash(scheduled_model(), tmp_path, 300)
    newest, spare = checkpoint_paths(tmp_path)
    whole = spare.read_bytes()
    for path in (newest, spare):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(match="Going back"), pytest.raises(ValueError, match="truncated, damaged"):
        learn_resumably(scheduled_model(), 400, tmp_path)
    spare.write_bytes(whole)
    with pytest.warns(match="checkpoint_240.zip is truncated"):
        learn_resumably(scheduled_model(), 400, tmp_path, watch := Watch())
    assert min(watch.states) == 160


def test_foreign_checkpoints_are_refused_and_kept(tmp_path):
    crash(scheduled_model(), tmp_path, 100)
    for other, cause in [
        (small_model(), "n_envs is 2, not 1"),
        (small_model(env=make_vec_env(RandomEnv, 2)), "VecNormalize is True"),
        (scheduled_model(policy_kwargs={"n_quantiles": 5}), "other layers"),
        (QRDQN("MlpPolicy", RandomEnv()), "of FQF, not of QRDQN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            learn_resumably(other, 400, tmp_path)
    QRDQN("MlpPolicy", RandomEnv()).save(newer := tmp_path / "checkpoint_999.zip")
    with pytest.raises(ValueError, match="not a checkpoint of sb3_fqf"):
        learn_resumably(scheduled_model(), 400, tmp_path)
    with zipfile.ZipFile(newer, "a") as archive:
        archive.writestr("checkpoint.json", json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="Upgrade sb3_fqf"):
        learn_resumably(scheduled_model(), 400, tmp_path)
    assert len(checkpoint_paths(tmp_path)) == 2


# Real processes


def train(steps, vec_env=DummyVecEnv, every_steps=None, largest_file=None, endless_evaluation=False):
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    env = make_vec_env(
        RandomEnv, monitor_dir=".", env_kwargs={"observation_space": IMAGE, "length": 4}, vec_env_cls=vec_env
    )
    endless = RandomEnv(IMAGE, length=10**9)
    endless.reset = lambda **kwargs: Path("evaluating").touch() or RandomEnv.reset(endless, **kwargs)
    callback = EvalCallback(Monitor(endless), eval_freq=30) if endless_evaluation else None
    try:
        model = learn_resumably(small_model("CnnPolicy", env, verbose=0), steps, ".", callback, every_steps=every_steps)
    except OSError as error:
        print(error)
        return error.errno
    print(model.num_timesteps, model.replay_buffer.size(), model._n_updates)
    return 0


def saved_steps(folder):
    return max((int(path.stem.partition("_")[2]) for path in checkpoint_paths(folder)), default=0)


def test_sigkill_at_random_moments_and_during_saves_loses_no_checkpoint(tmp_path):
    rng, partials = random.Random(0), lambda: set(tmp_path.glob("*.partial"))
    killed_in_a_save = 0
    for attempt in range(8):
        before = saved_steps(tmp_path)
        process = Process(tmp_path, train, 1000, DummyVecEnv, 20)
        process.wait_until(lambda: saved_steps(tmp_path) > before)  # noqa: B023
        reached = saved_steps(tmp_path)
        if attempt % 2:
            process.wait_until(partials)
        time.sleep(rng.uniform(0, 0.004 if attempt % 2 else 0.08))
        process.send(signal.SIGKILL).ends_with(-signal.SIGKILL)
        killed_in_a_save += bool(partials())
        assert saved_steps(tmp_path) >= reached and len(checkpoint_paths(tmp_path)) <= 3
    assert killed_in_a_save

    output = Process(tmp_path, train, 1000).ends_with(0)
    assert output.split() == ["1000", "1000", "248"]  # an update every 4 steps after the first 10
    assert load_results(str(tmp_path)).l.tolist() == [4] * 250
    assert not partials() and len(checkpoint_paths(tmp_path)) == 1


@pytest.mark.parametrize("vec_env", [DummyVecEnv, SubprocVecEnv])
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 1)])
def test_a_signal_saves_every_finished_step(tmp_path, vec_env, number, status):
    log = tmp_path / "0.monitor.csv"
    process = Process(tmp_path, train, 10**6, vec_env).wait_until(lambda: log.exists() and log.stat().st_size > 300)
    output = process.send(number).ends_with(status)
    assert ("KeyboardInterrupt" in output) == (number == signal.SIGINT)
    assert abs(saved_steps(tmp_path) - load_results(str(tmp_path)).l.sum()) < 4 < saved_steps(tmp_path)


def test_a_signal_does_not_wait_for_an_evaluation(tmp_path):
    process = Process(tmp_path, train, 100, DummyVecEnv, None, None, True)
    process.wait_until((tmp_path / "evaluating").exists).send(signal.SIGTERM).ends_with(143)
    assert saved_steps(tmp_path) == 29


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path):
    # A limit on a file's size fails a write half-way, as a full disk does. The buffer soon outgrows it.
    output = Process(tmp_path, train, 400, DummyVecEnv, 20, 1_700_000).ends_with(errno.EFBIG)
    assert f"can resume from checkpoint_{saved_steps(tmp_path)}.zip" in output and not list(tmp_path.glob("*.partial"))
    assert Process(tmp_path, train, 400).ends_with(0).split() == ["400", "400", "98"]


def test_two_processes_cannot_share_a_folder(tmp_path):
    with sole_use_of(tmp_path):
        assert "Another process is training in" in Process(tmp_path, train, 100).ends_with(1)
