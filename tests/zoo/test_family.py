import pytest
from sb3_contrib import QRDQN

from sb3_fqf import C51, FQF, IQN, CompactReplayBuffer

ALGORITHMS = {"fqf": FQF, "iqn": IQN, "c51": C51, "qrdqn": QRDQN}
SHORT = "-n 16 --eval-freq -1 -params learning_starts:8 batch_size:2"
PONG = "--env PongNoFrameskip-v4"


@pytest.mark.parametrize(
    ("algo", "flags"),
    [
        ("iqn", "--env CartPole-v1"),
        ("c51", "--env MountainCar-v0"),
        ("c51", f"{PONG} --conf-file rainbow.yml"),
        ("fqf", f"{PONG} --conf-file fqf_btr.yml"),
        ("fqf", f"{PONG} --conf-file fqf_compact.yml"),
        ("fqf", f"{PONG} --conf-file fqf_cpu.yml"),
        ("fqf", "--env BreakoutNoFrameskip-v4 --conf-file fqf_cpu.yml"),
        ("fqf", f"{PONG} --conf-file fqf_motion.yml"),
        ("qrdqn", f"{PONG} --conf-file family.yml"),
        ("fqf", "--env MinAtar/Seaquest-v1 --conf-file fqf_munchausen.yml"),
        ("iqn", "--env MinAtar/Breakout-v1"),
        ("c51", "--env MinAtar/Freeway-v0"),
    ],
)
def test_the_presets_train(run, tmp_path, algo, flags):
    run(f"train --algo {algo} {flags} {SHORT} n_envs:2")
    [path] = tmp_path.glob(f"logs/{algo}/*/*.zip")
    model = ALGORITHMS[algo].load(path)
    assert model._n_updates > 0 and isinstance(model.replay_buffer, CompactReplayBuffer)


# On loading, SB3 mistakes the n-step buffer that it chose itself for the user's.
@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored.*NStepReplayBuffer")
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_family_shares_its_n_step_returns(run, tmp_path, algo):
    run(f"train --algo {algo} --env MinAtar/Breakout-v1 --conf-file family.yml {SHORT} buffer_size:100")
    [path] = tmp_path.glob(f"logs/{algo}/*/*.zip")
    assert ALGORITHMS[algo].load(path).replay_buffer.n_steps == 3


def test_every_command_respects_action_masks(run, tmp_path):
    # The environment raises on an invalid action.
    (tmp_path / "own_envs.py").write_text("import gymnasium\ngymnasium.register('Own-v0', 'tests.helpers:MaskedEnv')")
    own = "--algo iqn --env Own-v0 --gym-packages own_envs"
    assert "Eval num_timesteps" in run(f"train {own} -n 40 --eval-freq 20 -params learning_starts:8")
    assert "Episode Reward" in run(f"enjoy {own} -n 50 --no-render")
