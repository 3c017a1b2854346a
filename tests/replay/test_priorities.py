import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats

from sb3_fqf import FQF
from sb3_fqf.replay import PrioritizedReplayBuffer
from sb3_fqf.replay.priorities import SumTree
from tests.helpers import FAMILY, RandomEnv, small_model


@pytest.mark.parametrize("size", [1, 2, 32, 33, 1025, 40_000])
def test_the_tree_draws_like_a_naive_sampler(size):
    np.random.seed(size)
    tree, naive = SumTree(size), np.zeros(size)
    used = np.unique([size - 1, *np.random.randint(size, size=40)])
    for scale in (1e12, 1, 1, 1):  # huge weights must leave no trace
        indices = used if scale > 1 or naive.max() > 2 else np.random.choice(used, 9)
        naive[indices] = weights = scale * (0.1 + np.random.random(size)[indices])
        tree.set(indices, weights)
    counts = np.bincount(tree.draw(20_000), minlength=size)
    assert counts[used].sum() == 20_000
    assert len(used) == 1 or stats.chisquare(counts[used], 20_000 * naive[used] / naive.sum()).pvalue > 1e-3


def filled(n_steps, **kwargs):
    """Two environments, whose observations are their slots."""
    buffer = PrioritizedReplayBuffer(6, spaces.Box(0, 99, (1,)), spaces.Discrete(2), "cpu", n_envs=2, **kwargs)
    for _ in range(n_steps):
        add(buffer)
    return buffer


def add(buffer):
    obs = 2 * buffer.pos + np.array([[0], [1]])
    buffer.add(obs, obs, np.zeros(2), np.zeros(2), np.zeros(2), [{}, {}])


@pytest.mark.parametrize(("progress_remaining", "beta"), [(1, 0.4), (0.5, 0.7), (0, 1)])
def test_probabilities_and_weights_by_hand(progress_remaining, beta):
    np.random.seed(0)
    buffer = filled(2)
    buffer.update_priorities(np.arange(4), np.array([1, 4, 9, 16]))
    batch, slots = pickle.loads(pickle.dumps(buffer)).draw_by_priority(20_000, progress_remaining)
    assert batch.observations.flatten().tolist() == slots.tolist()
    assert np.bincount(slots) / 20_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.01)
    np.testing.assert_allclose(batch.weights, (slots + 1.0) ** -beta, rtol=1e-6)


def test_new_transitions_get_the_largest_priority_and_none_gets_zero():
    buffer = filled(3, priority_exponent=1)
    buffer.update_priorities(np.arange(6), np.array([1, 1, 0, 7, 2, 3]))
    add(buffer := pickle.loads(pickle.dumps(buffer)))
    assert buffer.priorities.tolist() == [7, 7, 1e-8, 7, 2, 3]
    buffer.reset()
    add(buffer)
    assert set(buffer.draw_by_priority(100, 1)[1]) == {0, 1}


@pytest.mark.parametrize("algorithm", FAMILY)
def test_a_surprising_transition_is_replayed_more(algorithm):
    model = small_model(algorithm=algorithm, prioritized_replay=True, learning_starts=99, gamma=0, learning_rate=0.01)
    buffer = model.learn(40).replay_buffer
    buffer.observations[:], buffer.rewards[17] = 0, -9
    model.train(100, 16)
    assert buffer.priorities[17] > 2 * np.median(buffer.priorities)


@pytest.mark.parametrize("algorithm", FAMILY)
def test_importance_weights_scale_each_transitions_gradient(algorithm):
    batch = small_model(algorithm=algorithm).learn(8).replay_buffer.draw(2)

    def gradient(*weights):
        model = small_model(algorithm=algorithm)
        model._update(batch._replace(weights=th.tensor(weights)))
        return th.cat([weight.grad.flatten() for weight in model.policy.value_parameters()])

    first, second = gradient(1.0, 0), gradient(0, 1.0)
    assert not th.allclose(first, second)
    th.testing.assert_close(gradient(0.2, 0.7), 0.2 * first + 0.7 * second)


def test_priorities_are_saved_and_their_lack_is_named(tmp_path):
    model = small_model(prioritized_replay=True).learn(40)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    small_model().learn(4).save_replay_buffer(tmp_path / "plain")
    loaded = FQF.load(tmp_path / "model", RandomEnv())
    loaded.load_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match="has no priorities"):
        loaded.load_replay_buffer(tmp_path / "plain")
    assert loaded.replay_buffer.priorities.tolist() == model.replay_buffer.priorities.tolist()
    assert len(set(model.replay_buffer.priorities)) > 10
