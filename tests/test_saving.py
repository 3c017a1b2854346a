import io
import pickle

import numpy as np
import pytest
import torch as th
from sb3_contrib import QRDQN

from sb3_fqf import FQF
from sb3_fqf.saving import FORMAT_VERSION, atomic_write
from tests.helpers import POLICIES, RandomEnv, observations, small_model, weights


@pytest.mark.parametrize("policy", POLICIES)
def test_a_loaded_model_makes_the_same_next_updates(tmp_path, policy):
    model = small_model(policy, learning_rate=1e-2, n_steps=2, target_update_interval=30).learn(40)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = FQF.load(tmp_path / "model", device="cpu")
    loaded.load_replay_buffer(tmp_path / "buffer")
    loaded.set_logger(model.logger)
    for each in (model, loaded):
        np.random.seed(0)
        each.train(3, 6)
    # Equal only if both optimizers, the target, the loss's running scale and the buffer all came back.
    assert th.equal(weights(model.policy), weights(loaded.policy))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("part", ["policy", "quantile_net"])
def test_the_policy_and_the_network_load_alone(tmp_path, policy, part):
    module = getattr(small_model(policy, policy_kwargs={"n_cosines": 9, "logit_bound": 0.5}).learn(20), part)
    module.save(tmp_path / "alone.pt")
    loaded = type(module).load(tmp_path / "alone.pt", device="cpu")
    obs, _ = module.obs_to_tensor(observations(POLICIES[policy], 5))
    atoms = [getattr(each, "quantile_net", each).atoms(obs) for each in (module, loaded)]
    th.testing.assert_close(*atoms, rtol=0, atol=0)


def test_an_open_stream_works():
    model, file = small_model(), io.BytesIO()
    model.save(file)
    assert th.equal(weights(FQF.load(file).policy), weights(model.policy))


def test_overrides_on_load_are_checked(tmp_path):
    small_model().save(tmp_path / "model")
    assert FQF.load(tmp_path / "model", kappa=1).kappa == 1
    with pytest.raises(ValueError, match="`kappa` must be"):
        FQF.load(tmp_path / "model", kappa=-1)


def test_a_newer_or_foreign_file_is_refused(tmp_path):
    model = small_model()
    model.format_version = FORMAT_VERSION + 1
    model.save(tmp_path / "newer")
    with pytest.raises(ValueError, match="Upgrade sb3_fqf"):
        FQF.load(tmp_path / "newer")
    QRDQN("MlpPolicy", RandomEnv()).save(tmp_path / "qrdqn")
    with pytest.raises(ValueError, match=r"another algorithm.*sb3_contrib.qrdqn"):
        FQF.load(tmp_path / "qrdqn")


def test_a_saved_buffer_holds_only_what_was_collected():
    assert len(pickle.dumps(small_model(buffer_size=1_000_000).learn(20).replay_buffer)) < 5000


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = tmp_path / "model.zip"
    path.write_bytes(b"earlier")
    with pytest.raises(OSError, match="disk full"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError("disk full")
    assert [(found, found.read_bytes()) for found in tmp_path.iterdir()] == [(path, b"earlier")]


def test_a_write_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.zip", tmp_path / "link.zip"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink() and real.read_bytes() == b"new" and real.stat().st_mode & 0o777 == 0o600


def test_truncated_files_say_so(tmp_path):
    model = small_model().learn(20)
    for save, load in [
        (model.save, FQF.load),
        (model.save_replay_buffer, model.load_replay_buffer),
        (model.policy.save, type(model.policy).load),
    ]:
        save(path := tmp_path / "saved.bin")
        path.write_bytes(path.read_bytes()[:-300])
        with pytest.raises(ValueError, match=r"saved\.bin is truncated"):
            load(path)
