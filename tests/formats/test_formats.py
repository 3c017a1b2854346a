"""Files that each release saved still open, whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch as th

from sb3_fqf import FQF, MultiInputPolicy, learn_resumably, predict_distribution
from sb3_fqf.risk import CVaR
from sb3_fqf.saving import FORMAT_VERSION
from tests.formats.record import SPACE, make_model
from tests.helpers import IMAGE, VECTOR, RandomEnv


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def saved(request, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / str(request.param), tmp_path / "saved")
    with np.load(folder / "expected.npz") as expected:
        return folder, dict(expected)


def test_models_predict_what_they_did(saved):
    folder, expected = saved
    pretrained = FQF.from_pretrained(folder / "repository")
    for model in (FQF.load(folder / "model.zip"), MultiInputPolicy.load(folder / "policy.pt"), pretrained):
        z = predict_distribution(model, {key: expected[key] for key in SPACE})
        np.testing.assert_allclose([z.values, z.probs], [expected["values"], expected["probs"]], atol=1e-5)
        assert model.risk == CVaR(0.5)
    np.testing.assert_array_equal(pretrained.get_vec_normalize_env().obs_rms["vector"].mean, expected["mean"])


def test_the_buffer_opens_and_the_run_resumes(saved):
    folder, expected = saved
    loaded, resumed = make_model(), learn_resumably(make_model(), 999, folder / "run")
    loaded.load_replay_buffer(folder / "buffer.pkl")
    for model in (loaded, resumed):
        np.testing.assert_array_equal(model.replay_buffer.observations["grid"][:20], expected["stored"])
    assert (resumed.num_timesteps, resumed._n_updates) == (40, 8)


@pytest.mark.parametrize(("policy", "space", "size"), [("MlpPolicy", VECTOR, 21_667), ("CnnPolicy", IMAGE, 114_947)])
def test_default_networks_keep_their_size(policy, space, size):
    """A zip records only the settings that were given, so a new default network needs a migration."""
    assert th.nn.utils.parameters_to_vector(FQF(policy, RandomEnv(space)).quantile_net.parameters()).numel() == size
