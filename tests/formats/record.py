"""Save a small run in the present format, into tests/formats/<version>. Run it once for each new format version."""

import contextlib
from pathlib import Path

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fqf import learn_resumably
from sb3_fqf.risk import CVaR
from sb3_fqf.saving import FORMAT_VERSION
from tests.helpers import VECTOR, RandomEnv, observations, small_model

SPACE = spaces.Dict({"grid": spaces.Box(0, 1, (8, 8, 4), bool), "vector": VECTOR})


def make_model():
    env = VecNormalize(make_vec_env(lambda: RandomEnv(SPACE)), norm_obs_keys=["vector"])
    return small_model("MultiInputPolicy", env, {"net_arch": [4, 4], "n_cosines": 4}, risk=CVaR(0.5), n_steps=2)


if __name__ == "__main__":
    folder, model = Path(__file__).parent / str(FORMAT_VERSION), make_model()
    with contextlib.suppress(ZeroDivisionError):  # stop the run just after its checkpoint
        learn_resumably(model, 40, folder / "run", lambda *_: 1 / (model.num_timesteps - 21), every_steps=20)
    (folder / "run" / ".lock").unlink(missing_ok=True)
    model.save(folder / "model.zip")
    model.save_replay_buffer(folder / "buffer.pkl")
    model.policy.save(folder / "policy.pt")
    model.save_pretrained(folder / "repository", n_eval_episodes=0)
    for path in (folder / "repository").iterdir():
        if path.suffix not in (".json", ".safetensors"):
            path.unlink()
    obs = observations(SPACE, 3)
    z = model.predict_distribution(obs)
    stored, mean = model.replay_buffer.observations["grid"][:20], model.env.obs_rms["vector"].mean
    np.savez_compressed(folder / "expected.npz", values=z.values, probs=z.probs, stored=stored, mean=mean, **obs)
