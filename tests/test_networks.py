import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn
from torch.nn import functional as F

from sb3_fqf import FQF
from sb3_fqf.extractors import ForegroundCNN, ImpalaCNN, MotionCNN
from sb3_fqf.networks import FractionProposal, QuantileFunction
from sb3_fqf.preprocessing import Preprocessor
from tests.helpers import IMAGE, RandomEnv, observations, small_model, weights


def test_cnn_policy_is_the_papers_network():
    env = RandomEnv(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6))
    net = FQF("CnnPolicy", env, device="cpu").quantile_net
    assert [tuple(p.shape) for p in net.parameters() if p.ndim > 1] == [
        *[(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3)],
        *[(512, 3136), (6, 512), (3136, 64), (32, 3136)],
    ]
    assert net(th.zeros(2, 4, 84, 84)).shape == (2, 32, 6)


def test_quantile_function_matches_the_formula():
    th.manual_seed(0)
    net, features, taus = (
        QuantileFunction(5, 6, n_actions=3, hidden=7, activation_fn=nn.ReLU),
        th.rand(2, 5),
        th.rand(2, 4),
    )
    values = net(features, taus)
    for state, i in np.ndindex(2, 4):
        phi = net.embedding(th.tensor([math.cos(k * math.pi * taus[state, i]) for k in range(6)])).relu()
        th.testing.assert_close(values[state, :, i], net.output(net.hidden(features[state] * phi).relu()))


def test_fractions_by_hand():
    proposal = FractionProposal(2, 3, logit_bound=None)
    proposal.linear.bias.data = th.tensor([0.2, 0.5, 0.3]).log()
    _, boundaries, midpoints = proposal(th.zeros(1, 2))
    assert boundaries[0].tolist() == pytest.approx([0.2, 0.7])
    assert midpoints[0].tolist() == pytest.approx([0.1, 0.45, 0.85])


def test_fractions_start_uniform_and_cannot_collapse():
    th.manual_seed(0)
    proposal = small_model(policy_kwargs={"n_quantiles": 32}).quantile_net.fraction_proposal
    features = th.rand(100, 16)
    assert (proposal(features).probs - 1 / 32).abs().max() < 1e-3
    proposal.linear.bias.data = th.tensor([1e6] + [-1e6] * 31)
    assert proposal(features).probs.max() < 0.4


def test_greedy_action_weighs_atoms_by_probability():
    model = small_model()
    net = model.quantile_net
    net.fraction_proposal.linear.bias.data = th.tensor([9.0, -9, -9, -9])
    # The plain mean prefers action 1, and a maximum atom by atom matches no action.
    net.head.forward = lambda *_: th.tensor([[[0.0, 0, 0, 0], [-1, 2, 2, 2], [1, 1, 1, 1]]])
    assert model.predict(np.zeros(5), deterministic=True)[0] == 2


@pytest.mark.parametrize("net_arch", [[32], [32, 24], [32, 28, 24]])
def test_an_observation_of_zeros_can_have_a_spread(net_arch):
    values = small_model(policy_kwargs={"net_arch": net_arch}).quantile_net(th.zeros(1, 5))
    assert (values.std(dim=1) > 0).all()


def test_discrete_observations_count_from_their_start():
    space = spaces.Dict(a=spaces.Discrete(3, start=-1), b=spaces.MultiDiscrete([2, 3], start=[5, -2]))
    encoded = Preprocessor(space, True)({"a": th.tensor([1]), "b": th.tensor([[5, -1]])})
    assert encoded["a"].tolist() == [[0, 0, 1]]
    assert encoded["b"].tolist() == [[1, 0, 0, 1, 0]]


def test_a_colour_stack_is_read_like_the_same_frames_as_channels():
    stack = spaces.Box(0, 255, (2, 36, 40, 3), np.uint8)
    stacked = small_model("CnnPolicy", RandomEnv(stack))
    flat = small_model("CnnPolicy", RandomEnv(spaces.Box(0, 255, (6, 36, 40), np.uint8)))
    obs = th.tensor(observations(stack, 3))
    channels = th.stack([obs[:, frame, :, :, colour] for frame, colour in np.ndindex(2, 3)], dim=1)
    th.testing.assert_close(stacked.quantile_net.encode(obs), flat.quantile_net.encode(channels))
    assert stacked.learn(20)._n_updates == 3


class ViewingExtractor(NatureCNN):
    def forward(self, observations):
        maps = self.cnn[:-1](observations)
        return self.linear(maps.view(len(maps), -1))


def test_custom_extractor_and_optimizers():
    policy_kwargs = {
        "features_extractor_class": ViewingExtractor,
        "features_extractor_kwargs": {"features_dim": 12},
        "optimizer_class": th.optim.SGD,
        "optimizer_kwargs": {"momentum": 0.5},
        "fraction_optimizer_class": th.optim.RMSprop,
        "fraction_optimizer_kwargs": {"alpha": 0.95},
    }
    env = RandomEnv(spaces.Box(0, 255, (2, 52, 52), np.uint8))
    model = small_model("CnnPolicy", env, policy_kwargs)
    before = weights(model.quantile_net.features_extractor)
    model.learn(20)
    assert not th.equal(before, weights(model.quantile_net.features_extractor))
    assert model.policy.optimizer.defaults["momentum"] == 0.5
    assert model.policy.fraction_optimizer.defaults["alpha"] == 0.95


def test_cnn_policy_names_what_is_wrong_with_its_input():
    with pytest.raises(AssertionError, match="needs uint8 images"):
        small_model("CnnPolicy", RandomEnv())
    with pytest.raises(ValueError, match="at least 36×36"):
        small_model("CnnPolicy", RandomEnv(spaces.Box(0, 255, (1, 10, 10), np.uint8)))
    assert small_model("CnnPolicy", RandomEnv(IMAGE)).policy.parameters_to_vector().ndim == 1


@pytest.mark.parametrize("shape", [(4, 84, 84), (1, 36, 120)])
def test_impala_is_a_residual_network_with_unit_spectral_norms(shape):
    th.manual_seed(0)
    net, images = ImpalaCNN(spaces.Box(0, 255, shape, np.uint8)), th.rand(2, *shape)
    net.cnn[2].first.weight.data.normal_()  # the estimate of the norm must follow the weights
    for _ in range(200):
        net.cnn[2].first(th.zeros(1, 32, 1, 1))

    def convolve(layer, maps):
        return F.conv2d(maps.relu(), layer.weight / th.linalg.matrix_norm(layer.weight.flatten(1), 2), layer.bias, 1, 1)

    maps = images
    for stage in range(3):
        convolution, _, *blocks = net.cnn[4 * stage : 4 * stage + 4]
        maps = F.max_pool2d(convolution(maps), 3, 2, 1)
        for block in blocks:
            maps = maps + convolve(block.second, convolve(block.first, maps))
    expected = F.adaptive_max_pool2d(maps, 6).relu().permute(0, 2, 3, 1).flatten(1)
    assert net.features_dim == 2304
    th.testing.assert_close(net(images), expected, atol=1e-3, rtol=1e-3)


def test_foreground_cnn_sees_only_what_differs_from_the_mean_of_its_training_images():
    th.manual_seed(0)
    net, batches = ForegroundCNN(IMAGE), th.rand(5, 3, *IMAGE.shape)
    for batch in batches:
        net(batch)
    with th.no_grad():  # as in a target
        net(th.ones(1, *IMAGE.shape))
    features = net.eval()(batches[0])  # as in acting

    background = batches.mean(dim=(0, 1))
    th.testing.assert_close(net.background, background)
    maps = net.cnn(8 * (batches[0] - background))
    th.testing.assert_close(features, net.linear(maps.permute(0, 2, 3, 1).flatten(1)))


@pytest.mark.parametrize("colours", [(), (3,)])
def test_motion_cnn_sees_a_moving_ball_four_times_as_strongly_as_a_still_brick(colours):
    shape = (4, 36, 36, *colours)
    net, seen = MotionCNN(spaces.Box(0, 255, shape, np.uint8)), []
    net(th.full((2, *shape), 0.25))  # the background
    frames, expected = th.full((1, *shape), 0.25), th.zeros(1, *shape)
    frames[0, :, 9, 9] += 0.5  # the brick
    expected[0, 3, 9, 9] = 1
    for time in range(4):
        frames[0, time, 0, time] += 0.5  # the ball
        expected[0, time, 0, time] = 4
    expected[0, :3, 0, 3], expected[0, 3, 0, 3] = -4, 1
    original = frames.clone()

    net.cnn.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    assert net.eval()(frames).shape == (1, 256)
    assert th.equal(seen[0], expected.movedim(-1, 2).flatten(1, 2) if colours else expected)
    assert th.equal(frames, original)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("extractor", [ForegroundCNN, MotionCNN])
def test_the_background_reaches_the_target_and_a_saved_model(tmp_path, extractor, precision):
    settings = {"features_extractor_class": extractor}
    model = small_model("CnnPolicy", None, settings, target_update_interval=1, precision=precision).learn(40)
    model.policy.update_target(tau=0.01)
    model.save(tmp_path / "model")
    background = model.quantile_net.features_extractor.background
    assert background.mean() == pytest.approx(0.5, abs=0.02)  # of random pixels
    for net in (model.quantile_net_target, FQF.load(tmp_path / "model").quantile_net):
        assert th.equal(net.features_extractor.background, background)
