import base64
import io
import json
import pickle
import re
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import huggingface_sb3
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from huggingface_hub import ModelCard
from huggingface_hub.errors import RepositoryNotFoundError
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_fqf import FQF
from sb3_fqf.hub.privacy import scrub
from sb3_fqf.minatar import MinAtarPolicy, register_envs
from sb3_fqf.risk import Wang
from sb3_fqf.saving import FORMAT_VERSION
from tests.helpers import MIXED, PAPER, POLICIES, RandomEnv, observations, small_model, video_frames, weights
from tests.processes import script

QUICK = {"n_eval_episodes": 2, "video_length": 5}


class OwnExtractor(FlattenExtractor):
    pass


def card_code(files, language="python"):
    return re.search(rf"```{language}\n(.*?)\n```", files["README.md"].decode(), re.DOTALL)[1]


def everything_in(files):
    """Each file, each entry of a zip, and each pickle inside a model."""
    for name, content in files.items():
        yield content
        if name.endswith(".zip"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                yield from everything_in({entry: archive.read(entry) for entry in archive.namelist()})
        yield from map(base64.b64decode, re.findall(rb'":serialized:": "(.*?)"', content))


@pytest.fixture
def no_unpickling(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("something was unpickled")

    def disable():
        for name in (
            "pickle.load",
            "pickle.loads",
            "pickle.Unpickler",
            "cloudpickle.loads",
            "torch.load",
            "numpy.load",
        ):
            monkeypatch.setattr(name, refuse)

    return disable


@pytest.mark.parametrize("policy", POLICIES)
def test_a_pushed_model_comes_back_the_same_without_unpickling(hub, no_unpickling, policy):
    policy_kwargs = PAPER["policy_kwargs"] | {"activation_fn": th.nn.Tanh}
    env = RandomEnv(POLICIES[policy], spaces.Discrete(3, start=-1))
    model = small_model(policy, env, policy_kwargs, risk=Wang(-0.5), n_steps=3, train_freq=(1, "episode")).learn(30)
    model.push_to_hub("me/agent", **QUICK)
    no_unpickling()
    loaded = FQF.from_pretrained("me/agent", device="cpu")

    assert th.equal(weights(loaded.policy), weights(model.policy))
    for name in ("risk", "n_steps", "train_freq", "exploration_rate", "num_timesteps", "observation_space"):
        assert getattr(loaded, name) == getattr(model, name)
    obs = observations(POLICIES[policy], 20)
    np.testing.assert_array_equal(loaded.predict_distribution(obs).values, model.predict_distribution(obs).values)
    np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
    assert FQF.from_pretrained("me/agent", env).learn(30, reset_num_timesteps=False)._n_updates > model._n_updates


def test_the_repository_holds_a_score_a_video_and_a_zip(hub, tmp_path):
    model = small_model(env="CartPole-v1").learn(30)
    assert model.push_to_hub("agent", **QUICK) == f"{hub.url}/me/agent"
    files = hub.repos["me/agent"].files()
    assert th.equal(weights(FQF.load(io.BytesIO(files["fqf-CartPole-v1.zip"])).policy), weights(model.policy))
    (tmp_path / "replay.mp4").write_bytes(files["replay.mp4"])
    frames = video_frames(tmp_path / "replay.mp4")
    assert frames.shape == (5, 400, 600, 3) and frames.std() > 10
    results, metadata = json.loads(files["results.json"]), ModelCard(files["README.md"].decode()).data
    [result] = metadata.eval_results
    assert (result.dataset_name, result.metric_type) == ("CartPole-v1", "mean_reward")
    assert result.metric_value.startswith(f"{results['mean_reward']:.2f} +/- ") and results["mean_reward"] >= 8
    assert metadata.library_name == "stable-baselines3" and "reinforcement-learning" in metadata.tags


def pong():
    import ale_py  # noqa: F401  (registers the games)

    env = make_atari_env("PongNoFrameskip-v4", env_kwargs={"max_num_frames_per_episode": 400})
    return small_model("CnnPolicy", VecFrameStack(env, 4))


def minatar():
    register_envs()
    return small_model(MinAtarPolicy, make_vec_env("MinAtar/Breakout-v1"))


@pytest.mark.parametrize(
    ("make_model", "plays"),
    [
        (lambda: small_model(env=VecFrameStack(VecNormalize(make_vec_env("CartPole-v1", 2)), 3)), True),
        (pong, True),
        (minatar, True),
        (lambda: small_model(env=gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"))), False),
        (lambda: small_model("MultiInputPolicy"), False),
    ],
)
def test_the_cards_python_runs(hub, tmp_path, make_model, plays):
    make_model().learn(20).push_to_hub("me/agent", revision="v2", **QUICK)
    assert "README.md" not in hub.repos["me/agent"].files()
    code = card_code(hub.repos["me/agent"].files("v2"))
    assert "ReturnDistribution(mean=" in script(tmp_path, code).ends_with(0)
    assert ("evaluate_policy" in code) == plays


@pytest.mark.parametrize("policy", ["MlpPolicy", "MultiInputPolicy"])
def test_normalisation_comes_back_and_pushing_does_not_move_it(tmp_path, no_unpickling, policy):
    space, keys = POLICIES[policy], ["vector"] if POLICIES[policy] is MIXED else None
    env = VecNormalize(make_vec_env(lambda: RandomEnv(space)), clip_obs=1.5, norm_obs_keys=keys)
    model, obs = small_model(policy, env).learn(30), observations(space, 4)
    expected = env.normalize_obs(obs)
    model.save_pretrained(tmp_path, **QUICK)
    assert env.training and env.norm_reward
    assert json.loads((tmp_path / "results.json").read_text())["mean_reward"] == 7
    no_unpickling()
    for given in (None, RandomEnv(space), VecNormalize(make_vec_env(lambda: RandomEnv(space)), norm_obs_keys=keys)):
        normalizer = FQF.from_pretrained(tmp_path, given).get_vec_normalize_env()
        np.testing.assert_equal(normalizer.normalize_obs(obs), expected)
        assert normalizer.ret_rms.var == env.ret_rms.var and not normalizer.training


def test_a_model_loaded_without_an_environment_can_be_published_again(tmp_path):
    env = VecFrameStack(VecNormalize(make_vec_env(RandomEnv)), 2)
    small_model(env=env).learn(30).save_pretrained(tmp_path / "first", **QUICK)
    loaded = FQF.from_pretrained(tmp_path / "first")
    with pytest.raises(ValueError, match="Pass `env=`"):
        loaded.save_pretrained(tmp_path / "second")
    loaded.save_pretrained(tmp_path / "second", RandomEnv(), **QUICK)
    again = FQF.from_pretrained(tmp_path / "second", RandomEnv())
    np.testing.assert_array_equal(again.get_vec_normalize_env().obs_rms.mean, env.obs_rms.mean)


def test_a_custom_extractor_is_passed_by_the_caller(hub):
    policy_kwargs = {"features_extractor_class": OwnExtractor}
    small_model(policy_kwargs=policy_kwargs).push_to_hub("me/agent", **QUICK)
    with pytest.raises(ValueError, match=r"features_extractor_class.*OwnExtractor"):
        FQF.from_pretrained("me/agent")
    names = {"OwnExtractor": OwnExtractor}
    exec(card_code(hub.repos["me/agent"].files()), names)
    assert type(names["model"].quantile_net.features_extractor) is OwnExtractor and names["model"].n_quantiles == 4


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda config: config["arguments"].update(policy={":class": "this"}), "imports nothing"),
        (lambda config: config["arguments"].update(policy="this.Policy"), "unknown"),
        (lambda config: config["arguments"]["policy_kwargs"].update(net_arch=[10**9] * 2), "weights do not have"),
        (lambda config: config["arguments"]["policy_kwargs"].update(n_quantiles=5), "do not fit"),
        (lambda config: config["observation_space"].update(shape=[10**6] * 2), "size of a space"),
        (lambda config: config.pop("progress"), "missing or wrong entry"),
        (lambda config: config.update(format_version=FORMAT_VERSION + 1), "Upgrade sb3_fqf"),
        (lambda config: config.update(algorithm="QRDQN"), "not of FQF"),
        (lambda config: config.clear(), "not written by sb3_fqf"),
    ],
)
def test_a_bad_config_is_refused_with_the_cause(tmp_path, edit, cause):
    small_model().save_pretrained(tmp_path, n_eval_episodes=0)
    config = json.loads((tmp_path / "config.json").read_text())
    edit(config)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=cause):
        FQF.from_pretrained(tmp_path)
    assert "this" not in sys.modules


def test_an_edited_config_loads_but_cannot_choose_where_to_write(tmp_path):
    small_model().save_pretrained(tmp_path, n_eval_episodes=0)
    config = json.loads((tmp_path / "config.json").read_text())
    config["arguments"] |= {"tensorboard_log": "elsewhere", "buffer_size": 1e3}
    (tmp_path / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert FQF.from_pretrained(tmp_path).tensorboard_log is None
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        FQF.from_pretrained(tmp_path)


def test_visibility(hub):
    model = small_model()
    model.push_to_hub("me/default", **QUICK)
    model.push_to_hub("me/public", private=False, **QUICK)
    assert hub.repos["me/default"].private and not hub.repos["me/public"].private
    with pytest.raises(RepositoryNotFoundError):
        FQF.from_pretrained("me/default", token=False)
    assert FQF.from_pretrained("me/default", token=hub.token).n_quantiles == 4

    with pytest.raises(ValueError, match="exists and is public"):
        model.push_to_hub("me/public", private=True, **QUICK)
    assert len(hub.repos["me/public"].commits) == 2


def test_a_new_push_leaves_nothing_of_the_old_model_and_keeps_its_revision(hub):
    small_model(env=VecNormalize(make_vec_env("CartPole-v1")), gamma=0.5).push_to_hub("me/agent", **QUICK)
    first = hub.repos["me/agent"].branches["main"]
    small_model(env=gym.make("CartPole-v1")).push_to_hub("me/agent", **QUICK)
    assert not {"replay.mp4", "vec_normalize.pkl"} & hub.repos["me/agent"].files().keys()
    assert [FQF.from_pretrained("me/agent", revision=each).gamma for each in (first, None)] == [0.5, 0.99]


def test_nothing_is_created_unless_every_file_is_ready(hub):
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    env.render = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        small_model(env=env).push_to_hub("me/agent", **QUICK)
    assert not hub.repos


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(FileExistsError):
        small_model().save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"


def test_no_local_path_or_token_is_uploaded(hub, tmp_path):
    source = f"""
from stable_baselines3.common.torch_layers import FlattenExtractor
from tests.helpers import small_model

TOKEN, DATA = {hub.token!r}, {str(tmp_path / "data.bin")!r}

class Extractor(FlattenExtractor):
    def __init__(self, space, source):
        super().__init__(space)
        self.note = [len(each) for each in (TOKEN, DATA, __file__)]

policy_kwargs = dict(features_extractor_class=Extractor, features_extractor_kwargs=dict(source=DATA))
rate = lambda progress: 1e-3 * progress * bool(TOKEN)
model = small_model(policy_kwargs=policy_kwargs, learning_rate=rate, tensorboard_log={str(tmp_path)!r}).learn(20)
model.push_to_hub("me/agent", token=TOKEN)
assert model.learning_rate is rate and model.tensorboard_log
"""
    script(tmp_path, source).ends_with(0)
    files = hub.repos["me/agent"].files()
    for secret in (str(tmp_path), sys.prefix, str(Path(__file__).parents[2]), hub.token):
        assert not any(secret.encode() in content for content in everything_in(files))
    assert FQF.load(io.BytesIO(files["fqf-model.zip"])).learning_rate == 1e-3


@pytest.mark.parametrize("secret", [lambda hub: Path.home() / "data.bin", lambda hub: hub.token])
@pytest.mark.parametrize("holder", [lambda text: SimpleNamespace(value=text), lambda text: {text: 1}])
def test_a_secret_inside_an_object_stops_the_push(hub, secret, holder):
    model = small_model()
    model.notes = holder(str(secret(hub)))
    with pytest.raises(ValueError, match="`notes` holds a local path or a Hub token"):
        model.push_to_hub("me/agent", **QUICK)
    assert not hub.repos


def test_scrubbing_keeps_ordinary_settings():
    ordinary = {"env": "ALE/Pong-v5", "n_tokens": 3, "desc": ["SF", "/"], "code": "dict(a='b', c={'d': 1 / 2})"}
    assert scrub(ordinary) == ordinary
    private = {"map": Path("/home/a/x.txt"), "rom": "C:\\a\\y.bin", "api_key": "k", "code": "f(p='~/z', token='t')"}
    assert scrub(private) == {"map": "x.txt", "rom": "y.bin", "api_key": "", "code": "f(p='z', token='')"}


def test_text_stays_text_in_the_card(hub):
    note = "```\n# <img src=x> {{ 7*7 }} ' \""
    gym.register("Odd_name_-v0", lambda note: RandomEnv())
    model = small_model(env=gym.make("Odd_name_-v0", note=note, disable_env_checker=True))
    model.push_to_hub("me/agent", revision="it's", **QUICK)
    files = hub.repos["me/agent"].files("it's")
    assert "# FQF on Odd\\_name\\_-v0" in files["README.md"].decode()
    exec(card_code(files), {})


@pytest.mark.filterwarnings("ignore")
def test_huggingface_sb3s_functions(hub, tmp_path, monkeypatch):
    model = small_model(env="CartPole-v1").learn(20)
    model.push_to_hub("me/ours", **QUICK)
    model.save(tmp_path / "plain.zip")
    huggingface_sb3.push_to_hub("me/plain", str(tmp_path / "plain.zip"))
    huggingface_sb3.package_to_hub(model, "packed", "FQF", "CartPole-v1", model.env, "me/packed", video_length=2)
    with pytest.raises(ValueError, match="TRUST_REMOTE_CODE"):
        huggingface_sb3.load_from_hub("me/ours", "fqf-CartPole-v1.zip")
    with pytest.raises(ValueError, match="not pushed by sb3_fqf"):
        FQF.from_pretrained("me/plain")
    monkeypatch.setenv("TRUST_REMOTE_CODE", "True")
    for repo, name in [("ours", "fqf-CartPole-v1"), ("plain", "plain"), ("packed", "packed")]:
        loaded = FQF.load(huggingface_sb3.load_from_hub(f"me/{repo}", f"{name}.zip"))
        assert th.equal(weights(loaded.policy), weights(model.policy))


def test_the_pickled_normalisation_is_sb3s(tmp_path):
    model = small_model(env=VecNormalize(make_vec_env(RandomEnv))).learn(20)
    model.save_pretrained(tmp_path, **QUICK)
    assert pickle.loads((tmp_path / "vec_normalize.pkl").read_bytes()).obs_rms.count == model.env.obs_rms.count
