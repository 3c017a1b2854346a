import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_fqf import FQF
from sb3_fqf.export import export_onnx
from sb3_fqf.risk import CPW, CVaR, Wang
from tests.helpers import MIXED, VECTOR, RandomEnv, observations, small_model


def exported(model, folder, **options):
    export_onnx(model, folder / "policy.onnx", **options)
    assert [path.name for path in folder.iterdir()] == ["policy.onnx"]
    assert b"site-packages" not in (folder / "policy.onnx").read_bytes()
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    return lambda obs: session.run(
        ["action", "values", "probs"],
        {f"obs.{key}": part for key, part in obs.items()} if isinstance(obs, dict) else {"obs": obs},
    )


def assert_agrees(outputs, model, obs):
    action, values, probs = outputs
    z = model.predict_distribution(obs)
    np.testing.assert_array_equal(action, model.predict(obs, deterministic=True)[0])
    np.testing.assert_allclose(values, z.values, atol=1e-4)
    np.testing.assert_allclose(probs, z.probs, atol=1e-5)


@pytest.mark.parametrize(
    ("policy", "space", "risk"),
    [
        ("MlpPolicy", VECTOR, CVaR(0.25)),
        ("MlpPolicy", spaces.MultiDiscrete([3, 40], start=[-1, 2]), Wang(-0.75)),
        ("MultiInputPolicy", MIXED, CPW(0.71)),
    ],
)
def test_onnxruntime_agrees_at_any_batch_size(tmp_path, policy, space, risk):
    env = RandomEnv(space, spaces.Discrete(3, start=-1))
    model = small_model(policy, env, risk=risk, learning_rate=1e-3).learn(40)
    run = exported(model, tmp_path)
    for size in (1, 2, 100):
        assert_agrees(run(observations(space, size)), model, observations(space, size))
    assert model.risk == risk


def test_the_papers_network_on_the_environments_own_images(tmp_path):
    space = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    model = FQF("CnnPolicy", RandomEnv(space), seed=0, device="cpu")
    run = exported(model, tmp_path, channels_last=True)
    for size in (1, 9):
        action, values, _ = run(obs := observations(space, size))
        np.testing.assert_array_equal(action, model.predict(obs, deterministic=True)[0])
        np.testing.assert_allclose(values, model.predict_distribution(obs).values, atol=1e-5)


def test_normalisation_is_part_of_the_graph(tmp_path):
    space = spaces.Box(90, 110, (5,), np.float32)
    env = VecNormalize(DummyVecEnv([lambda: RandomEnv(space)]), clip_obs=1.2)
    model, obs = small_model(env=env).learn(40), observations(space, 20)
    assert_agrees(exported(model, tmp_path)(obs), model, env.normalize_obs(obs))


def test_normalisation_behind_a_frame_stack_is_refused(tmp_path):
    model = small_model(env=VecFrameStack(VecNormalize(DummyVecEnv([RandomEnv])), 2))
    with pytest.raises(ValueError, match="normalize=False"):
        export_onnx(model, tmp_path / "policy.onnx")
