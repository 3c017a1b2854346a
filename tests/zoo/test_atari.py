"""The config key `atari_vec_env`. Its monitor counts a game of 40 frames as 10 steps, where SB3's counts 40."""

import numpy as np
from stable_baselines3.common.monitor import load_results

from tests.helpers import video_frames
from tests.hub.test_hub import card_code

GAME = "--env ALE/Breakout-v5"
SHORT = "--env-kwargs max_num_frames_per_episode:40 --eval-episodes 1"
SMALL = "'policy_kwargs:dict(n_quantiles=4, net_arch=[8])'"
CTRL_C = """
import os, signal
from stable_baselines3.common.callbacks import BaseCallback

class At(BaseCallback):
    def _on_step(self):
        if str(self.num_timesteps) == os.environ.get("STOP_AT"):
            signal.raise_signal(signal.SIGINT)
        return True
"""


def test_the_default_config_trains_resumes_plays_and_is_shared(run, hub, tmp_path):
    folder = tmp_path / "logs/fqf/ALE-Breakout-v5_1"
    (tmp_path / "ctrl_c.py").write_text(CTRL_C)
    command = f"""train {GAME} {SHORT} -n 40 --eval-freq 20 --resume -params {SMALL} "callback:'ctrl_c.At'" """
    assert "Stopped" in run(command, status=130, STOP_AT="24")
    assert "Resuming from" in run(command)
    assert load_results(str(folder)).l.tolist() == [10, 10, 10]
    with np.load(folder / "evaluations.npz") as evaluations:
        assert evaluations["ep_lengths"].tolist() == [[10], [10]]

    run(f"record_video {GAME} -n 3")
    [video] = (folder / "videos").glob("*.mp4")
    assert video_frames(video).shape[1:] == (210, 160, 3)

    run(f"push_to_hub {GAME} -orga me -n 3")
    files = hub.repos["me/fqf-ALE-Breakout-v5"].files()
    assert "replay.mp4" in files and "make_atari_vec_env(" in card_code(files)
    download, enjoy = card_code(files, "sh").splitlines()
    run(download.partition("sb3-fqf ")[2], TRUST_REMOTE_CODE="True")
    output = run(enjoy.removeprefix("sb3-fqf ").replace("--no-render -n 5000", "-n 10"))
    assert "ALE-Breakout-v5_2" in output and "Atari Episode Length 10" in output


def test_another_packages_algorithm_searches_in_it(run, tmp_path):
    (tmp_path / "own.yml").write_text("atari: {atari_vec_env: true, policy: CnnPolicy, learning_starts: 100}")
    search = "-optimize --n-trials 1 --no-optim-plots --optimization-log-path trials --seed 0"
    run(f"train --algo qrdqn --conf-file own.yml {GAME} {SHORT} -n 8 {search} -params buffer_size:100")
    with np.load(tmp_path / "trials/trial_0/evaluations.npz") as evaluations:
        assert evaluations["ep_lengths"].tolist() == [[10]]
