"""CUDA graphs. Without a GPU a tape of operations stands in, which freezes Python values as a graph does."""

import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_fqf import C51, FQF, IQN
from sb3_fqf.acceleration import graphs
from sb3_fqf.captured import CapturedLearning
from sb3_fqf.extractors import ForegroundCNN, ImpalaCNN, MotionCNN
from sb3_fqf.learning import DistributionalLearning
from sb3_fqf.risk import CPW, CVaR, Wang
from tests.helpers import FAMILY, PAPER, POLICIES, MaskedEnv, RandomEnv, small_model, weights

OPTIONS = {"double_q": True, "prioritized_replay": True, "n_steps": 3, "max_grad_norm": 1}
WAITS = (th.ops.aten._local_scalar_dense.default, th.ops.aten.nonzero.default)


class Tape(TorchDispatchMode):
    """Records operations with their very tensors, and replays them into the same memory."""

    n_recordings = 0
    warming_up = contextlib.nullcontext

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in WAITS:
            raise RuntimeError("it waits for the device")
        result = operation(*args, **kwargs or {})
        if operation.namespace == "aten":
            self.steps.append((operation, *tree_map_only(th.Tensor, th.detach, (args, kwargs or {}, result))))
        return result

    def record(self, function):
        self.steps = steps = []
        with self:
            result = function()
        self.n_recordings += 1
        has_run = [True]  # unlike a GPU, recording runs the operations

        def replay():
            if has_run:
                return has_run.clear()
            with th.autocast("cpu", enabled=False):
                for operation, args, kwargs, outputs in steps:
                    fresh = operation(*args, **kwargs)
                    for old, new in zip(tree_leaves(outputs), tree_leaves(fresh), strict=True):
                        if isinstance(old, th.Tensor) and old.data_ptr() != new.data_ptr():
                            old.copy_(new)

        return replay, result


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(graphs, "recorder_for", lambda _: Tape())
        # Only on a CPU does `one_hot` read its input, to check the range.
        monkeypatch.setattr(th.nn.functional, "one_hot", lambda x, num_classes: x[..., None] == th.arange(num_classes))
    return request.param


def assert_captured_is_eager(monkeypatch, device, story):
    """The same story ends in the same actions and weights. The eager model also chooses its actions ahead."""
    monkeypatch.setattr(th.backends.cudnn, "deterministic", True)
    captured = story()
    assert all(graph._replay and not graph.runs_eagerly for graph in captured._graphs)
    monkeypatch.setattr(graphs, "_EAGER_CALLS", 10**9)
    eager = story()
    assert captured.logger.name_to_value["train/loss"] == pytest.approx(eager.logger.name_to_value["train/loss"], 1e-2)
    np.testing.assert_array_equal(captured.replay_buffer.actions, eager.replay_buffer.actions)
    th.testing.assert_close(weights(captured.policy), weights(eager.policy), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("algorithm", "policy", "kwargs"),
    [
        *[(FQF, policy, {}) for policy in POLICIES],
        (FQF, "CnnPolicy", {"precision": "bfloat16"}),
        (FQF, "CnnPolicy", {"policy_kwargs": {"features_extractor_class": ForegroundCNN}}),
        (FQF, "CnnPolicy", {"policy_kwargs": {"features_extractor_class": MotionCNN}}),
        (FQF, "CnnPolicy", {"policy_kwargs": {"features_extractor_class": ImpalaCNN}}),
        (FQF, "MlpPolicy", {"risk": Wang(-0.75)}),
        (FQF, "MlpPolicy", {"risk": CPW(0.71), **OPTIONS}),
        (IQN, "MlpPolicy", {"munchausen": True}),
        (C51, "MlpPolicy", {"policy_kwargs": {"noisy": True, "dueling": True}, **OPTIONS}),
    ],
)
def test_captured_training_is_eager_training(monkeypatch, device, algorithm, policy, kwargs):
    def story():
        env = MaskedEnv() if policy == "MlpPolicy" else None
        settings = {"learning_rate": lambda remaining: 1e-3 * remaining, "target_update_interval": 12} | kwargs
        return small_model(policy, env, algorithm=algorithm, device=device, **settings).learn(60)

    assert_captured_is_eager(monkeypatch, device, story)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, PAPER])
def test_the_papers_network_learns_the_same_in_a_graph(monkeypatch, settings):
    def story():
        env = RandomEnv(spaces.Box(0, 255, (4, 84, 84), np.uint8))
        return FQF("CnnPolicy", env, learning_starts=40, seed=0, device="cuda", **settings).learn(200)

    assert_captured_is_eager(monkeypatch, "cuda", story)


def replace_optimizer(model):
    model.policy.optimizer = th.optim.AdamW(model.policy.value_parameters(), fused=True)


CHANGES = {
    "batch size": lambda model: setattr(model, "batch_size", 9),
    "gamma": lambda model: setattr(model, "gamma", 0.5),
    "kappa": lambda model: setattr(model, "kappa", 1),
    "risk": lambda model: setattr(model, "risk", CVaR(0.2)),
    "fraction rate": lambda model: setattr(model, "fraction_lr_scale", 5),
    "betas": lambda model: model.policy.optimizer.param_groups[0].update(betas=(0.1, 0.5)),
    "parameters": lambda model: model.set_parameters(copy.deepcopy(small_model(seed=5).learn(20).get_parameters())),
    "weights": lambda model: model.policy.load_from_vector(weights(small_model(seed=5).policy).numpy()),
    "target": lambda model: model.quantile_net_target.load_from_vector(weights(model.quantile_net).numpy() * 2),
    "optimizer": replace_optimizer,
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_reach_a_captured_model(monkeypatch, device, change):
    def story():
        model = small_model(device=device, learning_rate=lambda remaining: 1e-2 * remaining).learn(40)
        CHANGES[change](model)
        return model.learn(40, reset_num_timesteps=False)

    assert_captured_is_eager(monkeypatch, device, story)


def test_a_copy_of_a_captured_model_trains_only_itself(device):
    model = small_model(device=device).learn(40)
    before = weights(model.policy)
    twin = copy.deepcopy(model).learn(40, reset_num_timesteps=False)
    assert th.equal(weights(model.policy), before) and not th.equal(weights(twin.policy), before)


@pytest.mark.parametrize("where", ["extractor", "algorithm", "risk", "forward hook", "gradient hook"])
def test_by_default_a_users_code_runs_in_every_update(device, where):
    calls = []

    def counting(base, method):
        return type("Own", (base,), {method: lambda *args: calls.append(1) or getattr(base, method)(*args)})

    settings = {
        "extractor": {"policy_kwargs": {"features_extractor_class": counting(FlattenExtractor, "forward")}},
        "algorithm": {"algorithm": counting(FQF, "_loss")},
    }
    model = small_model(device=device, **settings.get(where, {})).learn(40)
    if where == "risk":
        model.risk = counting(CVaR, "inverse")(0.5)
    elif where == "forward hook":
        model.quantile_net_target.head.register_forward_hook(lambda *_: calls.append(1))
    elif where == "gradient hook":
        model.quantile_net.head.output.weight.register_hook(lambda _: calls.append(1))
    model.learn(40, reset_num_timesteps=False)
    calls.clear()
    model.train(10, 6)
    assert len(calls) >= 10


def test_by_default_only_the_main_thread_records(device):
    with ThreadPoolExecutor() as threads:
        model = threads.submit(small_model(device=device).learn, 40).result()
    assert all(graph.runs_eagerly for graph in model._graphs)


def test_one_recording_serves_a_schedule_and_the_saved_model_is_plain(monkeypatch, tmp_path):
    monkeypatch.setattr(graphs, "recorder_for", lambda _, tape=Tape(): tape)  # noqa: B008
    model = small_model(cuda_graphs=True, learning_rate=lambda remaining: 1e-3 * remaining).learn(80)
    assert model._graphs[0].recorder.n_recordings == 2  # the update, and the choice of actions
    model.save(tmp_path / "model")
    monkeypatch.undo()
    loaded = FQF.load(tmp_path / "model", RandomEnv()).learn(40, reset_num_timesteps=False)
    [group] = loaded.policy.optimizer.param_groups
    assert type(group["lr"]) is float and not group["capturable"] and loaded._n_updates > model._n_updates


def test_the_environments_step_before_anything_waits_for_the_update(monkeypatch):
    monkeypatch.setattr(graphs, "recorder_for", lambda _: Tape())
    model, events = small_model(cuda_graphs=True, train_freq=1, exploration_initial_eps=0).learn(12), []
    for owner, name in [(CapturedLearning, "_update"), (CapturedLearning, "predict"), (RandomEnv, "step")]:
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=method, n=name, **k: events.append(n) or f(*a, **k))
    monkeypatch.setattr(DistributionalLearning, "_record", lambda *_: events.append("log"))
    model.learn(2, reset_num_timesteps=False)
    assert events == ["predict", "step", "predict", "_update", "step", "log", "predict", "_update", "log"]


class WaitingExtractor(FlattenExtractor):
    def forward(self, observations):
        return super().forward(observations) / observations.abs().max().item()


@pytest.mark.parametrize(
    "policy_kwargs", [{"optimizer_class": th.optim.SGD}, {"features_extractor_class": WaitingExtractor}]
)
def test_what_cannot_be_captured_runs_eagerly(device, policy_kwargs):
    policy_kwargs = policy_kwargs | {"noisy": True}
    assert small_model(policy_kwargs=policy_kwargs, device=device).learn(40)._graphs[0].runs_eagerly
    model = small_model(policy_kwargs=policy_kwargs, device=device, cuda_graphs=True)
    with pytest.warns(UserWarning, match="Running without a CUDA graph"):
        before = weights(model.learn(40).quantile_net)
    assert not th.equal(before, weights(model.learn(8, reset_num_timesteps=False).quantile_net))


@pytest.mark.parametrize("algorithm", FAMILY)
@pytest.mark.parametrize("option", ["double_q", "munchausen"])
def test_with_every_option_the_update_reads_no_value_and_stays_on_its_device(algorithm, option):
    # Meta tensors hold no data, so a host synchronisation raises, as does a stray tensor on another device.
    batch, _ = small_model(env=MaskedEnv(), **OPTIONS).learn(20).replay_buffer.draw_by_priority(6, 1)
    heads = {"noisy": True, "dueling": True, "optimizer_kwargs": {"fused": False}}
    heads |= {"fraction_optimizer_kwargs": {"fused": False}} if algorithm is FQF else {}
    model = small_model("MlpPolicy", MaskedEnv(), heads, algorithm, device="meta", max_grad_norm=1, **{option: True})
    result = model._update(tree_map_only(th.Tensor, lambda tensor: tensor.to("meta"), batch))
    assert {tensor.device.type for tensor in tree_leaves(result)} == {"meta"}
