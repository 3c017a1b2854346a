import platform
import subprocess
import sys

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from sb3_fqf import FQF
from sb3_fqf.acceleration import modulation
from sb3_fqf.networks import QuantileFunction
from tests.helpers import IMAGE, POLICIES, VECTOR, RandomEnv, observations, small_model, weights


@pytest.mark.parametrize(
    ("policy", "space", "net_arch", "has_hardware", "expected"),
    [
        ("CnnPolicy", IMAGE, [1024], True, True),
        ("CnnPolicy", IMAGE, [1024], False, False),
        ("MlpPolicy", spaces.Discrete(4), None, True, False),
        ("MlpPolicy", VECTOR, [512, 512], True, False),
    ],
)
def test_auto_precision(monkeypatch, policy, space, net_arch, has_hardware, expected):
    monkeypatch.setattr("sb3_fqf.acceleration.precision._has_bfloat16", lambda _: has_hardware)
    assert FQF(policy, RandomEnv(space), policy_kwargs={"net_arch": net_arch}).uses_bfloat16 is expected


def test_bfloat16_covers_the_large_layers_only():
    model = small_model("CnnPolicy", precision="bfloat16").learn(20)
    net, types = model.quantile_net, {}
    layers = {
        "convolution": net.features_extractor.cnn[0],
        "hidden": net.head.hidden,
        "fractions": net.fraction_proposal.linear,
        "output": net.head.output,
    }
    for name, layer in layers.items():
        layer.register_forward_hook(lambda _, __, output, name=name: types.update({name: output.dtype}))
    model.train(1, 6)
    assert types == {"convolution": th.bfloat16, "hidden": th.bfloat16, "fractions": th.float32, "output": th.float32}
    model.predict(IMAGE.sample())
    assert set(types.values()) == {th.float32}
    assert {parameter.dtype for parameter in model.policy.parameters()} == {th.float32}


def test_acting_in_bfloat16_uses_the_latest_weights():
    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    model, gaps = small_model(precision="bfloat16", learning_rate=0.05, **greedy), []

    def compare(layer, inputs, output):
        with th.autocast("cpu", enabled=False):
            exact = th.nn.functional.linear(inputs[0], layer.weight, layer.bias)
        gaps.append(((output - exact).norm() / exact.norm()).item())

    layer = model.quantile_net.state_net[0]
    layer.register_forward_hook(compare)
    before = weights(layer)
    model.learn(40)
    assert not th.equal(before, weights(layer))
    layer.weight.data.neg_()
    model.learn(8, reset_num_timesteps=False)
    assert len(gaps) > 40 and 0 < max(gaps) < 0.02


def gradient_of_one_update(policy, **kwargs):
    source = small_model(policy, learning_starts=100).learn(40)
    batch = source.replay_buffer.draw(32)
    model = small_model(policy, **kwargs)
    model.policy.load_state_dict(source.policy.state_dict())
    model._update(tree_map_only(th.Tensor, lambda tensor: tensor.to(model.device), batch))
    return th.cat([parameter.grad.flatten().cpu() for parameter in model.policy.value_parameters()])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bfloat16"),
        pytest.param("cuda", "float32", marks=pytest.mark.gpu),
        pytest.param("cuda", "bfloat16", marks=pytest.mark.gpu),
    ],
)
def test_gradients_agree_with_float32_on_the_cpu(policy, device, precision):
    exact = gradient_of_one_update(policy, precision="float32")
    fast = gradient_of_one_update(policy, device=device, precision=precision)
    assert (fast - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize(
    ("policy", "policy_kwargs"),
    [
        ("CnnPolicy", {"net_arch": [8]}),
        ("CnnPolicy", {"net_arch": [8], "dueling": True, "noisy": True}),
        ("MlpPolicy", {}),
        ("MultiInputPolicy", {}),
        ("MlpPolicy", {"activation_fn": th.nn.Tanh}),
    ],
)
@pytest.mark.parametrize("bias", [0, -100])
@pytest.mark.parametrize("by_state", [False, True])
def test_skipping_zero_features_changes_no_gradient(monkeypatch, policy, policy_kwargs, bias, by_state):
    monkeypatch.setattr(modulation, "_gathering_pays", lambda *_: by_state)
    batch = small_model(policy, learning_starts=100).learn(40).replay_buffer.draw(6)

    def gradients(threshold):
        for name, value in {"_FEWEST_ROWS": threshold, "_FEWEST_SPARSE_WEIGHTS": 0, "_WIDTH_STEP": 2}.items():
            monkeypatch.setattr(modulation, name, value)
        model = small_model(policy, policy_kwargs=policy_kwargs)
        net = model.quantile_net
        last_layer = net.state_net[0] if net.state_net else net.features_extractor.cnn[4]
        # Three features are zero for certain, and with the large bias all are.
        last_layer.bias.data.add_(bias)[:3], last_layer.weight.data[:3] = 0, 0
        model._update(batch)
        return [parameter.grad for parameter in net.parameters()]

    th.testing.assert_close(gradients(threshold=0), gradients(threshold=np.inf))


@pytest.mark.parametrize("dtype", [th.float32, th.bfloat16])
def test_zero_features_cost_no_arithmetic_and_change_no_result(dtype):
    th.manual_seed(0)
    net = QuantileFunction(3136, 64, rectified=True, n_actions=6, hidden=512, activation_fn=th.nn.ReLU)
    features, taus = (th.rand(9, 3136) * (th.randperm(3136) < 320)), th.rand(9, 31)
    with FlopCounterMode(display=False) as counter, th.autocast("cpu", enabled=dtype == th.bfloat16):
        values = net(features, taus)
    assert counter.get_total_flops() == 2 * 9 * 31 * (320 * (64 + 512) + 512 * 6)
    expected = th.cat([net(features[[i]], taus[[i]]) for i in range(9)])  # too few rows for the fast path
    for result, exact in zip(
        *([each, *th.autograd.grad(each.square().sum(), list(net.parameters()))] for each in (values, expected)),
        strict=True,
    ):
        assert (result - exact).norm() < (1e-4 if dtype == th.float32 else 0.06) * exact.norm()


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("has_shares", [False, True])
def test_a_state_pays_only_for_its_own_live_features(monkeypatch, has_shares, noisy):
    monkeypatch.setattr(th, "get_num_threads", lambda: 2)
    monkeypatch.setattr(th.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    th.manual_seed(0)
    net = QuantileFunction(3136, 64, rectified=True, n_actions=6, hidden=512, activation_fn=th.nn.ReLU, noisy=noisy)
    # The states go in pairs, each as wide as its wider one. One pair is empty, and the last state is alone.
    n_live = th.tensor([300, 200, 0, 0, 0, 250, 100, 100, 280, 290, 150])
    inputs = (th.rand(11, 3136).argsort() < n_live[:, None]) * 2 - 1 + th.rand(11, 3136)
    taus, shares = th.rand(11, 32), th.rand(11, 32) if has_shares else None
    leaves = [inputs.requires_grad_(), *net.parameters()]

    def values_and_gradients():
        values = net(inputs.relu(), taus, shares)
        return values, *th.autograd.grad(values.square().sum(), leaves, materialize_grads=True)

    with FlopCounterMode(display=False) as counter, th.no_grad():
        without_gradients = net(inputs.relu(), taus, shares)
    assert counter.get_total_flops() == 2 * 32 * ((2 * (300 + 250 + 100 + 290) + 150) * (64 + 512) + 11 * 512 * 6)
    results = values_and_gradients()
    assert th.equal(results[0], without_gradients)
    assert all(map(th.equal, results, values_and_gradients()))
    monkeypatch.setattr(modulation, "_FEWEST_ROWS", np.inf)
    for result, exact in zip(results, values_and_gradients(), strict=True):
        assert (result - exact).norm() <= 1e-4 * exact.norm()


@pytest.mark.parametrize("policy", POLICIES)
def test_the_update_reads_no_value_and_stays_on_its_device(policy):
    # Meta tensors hold no data, so a host synchronisation raises, as does a stray tensor on another device.
    batch = small_model(policy, n_steps=3).learn(20).replay_buffer.draw(6)
    unfused = {"optimizer_kwargs": {"fused": False}, "fraction_optimizer_kwargs": {"fused": False}}
    model = small_model(policy, policy_kwargs=unfused, device="meta", max_grad_norm=10, fraction_entropy_coef=0.1)
    statistics, _ = model._update(tree_map_only(th.Tensor, lambda tensor: tensor.to("meta"), batch))
    assert {value.device.type for value in statistics.values()} == {"meta"}


def test_the_default_optimizers_are_fused_and_convolutions_channels_last():
    model = small_model("CnnPolicy")
    assert model.policy.optimizer.defaults["fused"] and model.policy.fraction_optimizer.defaults["fused"]
    outputs = []
    model.quantile_net.features_extractor.cnn[0].register_forward_hook(lambda *args: outputs.append(args[2]))
    model.predict(observations(IMAGE, 2))
    assert outputs[0].is_contiguous(memory_format=th.channels_last) and not outputs[0].is_contiguous()


@pytest.mark.gpu
@pytest.mark.parametrize("policy", POLICIES)
def test_no_host_synchronisation_on_a_gpu(policy):
    model = small_model(policy, device="cuda", max_grad_norm=10).learn(20)
    batch, before = model.replay_buffer.draw(6), weights(model.quantile_net)
    th.cuda.set_sync_debug_mode("error")
    try:
        model._update(batch)
    finally:
        th.cuda.set_sync_debug_mode("default")
    assert not th.equal(before, weights(model.quantile_net))


@pytest.mark.gpu
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_training_moves_between_devices(tmp_path, policy, first, second):
    model = small_model(policy, device=first).learn(20)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = FQF.load(tmp_path / "model", RandomEnv(POLICIES[policy]), device=second)
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert th.equal(weights(loaded.policy), weights(model.policy))
    loaded.learn(20, reset_num_timesteps=False)
    assert loaded._n_updates == 8 and np.isfinite(loaded.logger.name_to_value["train/loss"])


COUNT_PAGE_FAULTS = """
import resource
import numpy as np
from sb3_fqf import FQF

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(10):
        temporaries = [np.ones(3 * 2**20, np.uint8) for _ in range(8)]
        del temporaries
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

model = FQF("MlpPolicy", "CartPole-v1", device="cpu")
before = faults()
model.learn(1)
print(before, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other C libraries have other rules")
def test_once_training_has_begun_large_temporaries_are_not_faulted_in_anew():
    before, after = map(int, subprocess.check_output([sys.executable, "-c", COUNT_PAGE_FAULTS]).split())
    assert after < before / 4
