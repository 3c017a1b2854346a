import json

import numpy as np
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_fqf import FQF
from sb3_fqf.atari import make_atari_vec_env
from tests.helpers import small_model, video_frames
from tests.hub.test_hub import QUICK, card_code

GAME = "BreakoutNoFrameskip-v4"


def test_a_model_of_the_native_environment_is_shared_and_loads_into_either(hub, tmp_path):
    env = make_atari_vec_env(GAME, max_num_frames_per_episode=40)
    small_model("CnnPolicy", env).learn(12).push_to_hub("me/agent", **QUICK)
    files = hub.repos["me/agent"].files()
    results = json.loads(files["results.json"])
    assert results["n_eval_episodes"] == 2 and not results["is_deterministic"]
    (tmp_path / "replay.mp4").write_bytes(files["replay.mp4"])
    frames = video_frames(tmp_path / "replay.mp4")
    assert frames.shape == (5, 210, 160, 3) and np.ptp(frames, axis=-1).max() > 100

    names = {}
    exec(card_code(files), names)
    assert names["env"].rules == env.rules and not names["env"].terminal_on_life_loss

    single_frames = make_atari_env(GAME)
    for given in (single_frames, VecFrameStack(single_frames, 4)):
        model = FQF.from_pretrained("me/agent", given)
        assert model.get_env().observation_space == env.observation_space
    model.save_pretrained(tmp_path / "sb3", n_eval_episodes=0, video_length=0)
    assert FQF.from_pretrained(tmp_path / "sb3", env).get_env() is env
