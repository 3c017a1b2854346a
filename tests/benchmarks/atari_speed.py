"""Steps a second of training on Atari: FQF, sb3-contrib's QRDQN and Tianshou's FQF, with the same work.

Each trains with batch 32 and an update every 4 transitions, in a process of its own, taking turns. The two FQFs have
the paper's network. Tianshou is installed from PyPI into a virtual environment of its own on the first run.
"""

import argparse
import statistics
import subprocess
import sys
import time
import venv
from importlib.metadata import version
from pathlib import Path

WARM_UP = 400
TRANSITIONS_PER_UPDATE = 4


def time_sb3(name, game, n_envs, steps, device):
    import ale_py  # noqa: F401  (registers the games)
    from sb3_contrib import QRDQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    from sb3_fqf import FQF

    algorithm, kwargs = {"fqf": (FQF, {}), "fqf-float32": (FQF, {"precision": "float32"}), "qrdqn": (QRDQN, {})}[name]
    model = algorithm(
        "CnnPolicy",
        VecFrameStack(make_atari_env(game, n_envs, seed=0), 4),
        buffer_size=10_000,
        learning_starts=WARM_UP // 2,
        train_freq=max(TRANSITIONS_PER_UPDATE // n_envs, 1),
        gradient_steps=max(n_envs // TRANSITIONS_PER_UPDATE, 1),
        exploration_initial_eps=0.01,
        seed=0,
        device=device,
        **kwargs,
    ).learn(WARM_UP)
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return (model.num_timesteps - WARM_UP) / (time.perf_counter() - start)


def time_tianshou(game, n_envs, steps, device):
    import ale_py  # noqa: F401  (registers the games)
    import gymnasium as gym
    from tianshou.algorithm.modelfree.fqf import FQF, FQFPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory, RMSpropOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.env.atari.atari_network import DQNet
    from tianshou.env.atari.atari_wrapper import wrap_deepmind
    from tianshou.utils.net.discrete import FractionProposalNetwork, FullQuantileFunction
    from tianshou.utils.torch_utils import policy_within_training_step

    envs = DummyVectorEnv([lambda: wrap_deepmind(gym.make(game))] * n_envs)
    actions = envs.action_space[0]
    convolutions = DQNet(4, 84, 84, actions.n, features_only=True)
    policy = FQFPolicy(
        model=FullQuantileFunction(preprocess_net=convolutions, action_shape=actions.n, hidden_sizes=[512]),
        fraction_model=FractionProposalNetwork(32, 3136),
        action_space=actions,
        eps_training=0.01,
    )
    algorithm = FQF(
        policy=policy,
        optim=AdamOptimizerFactory(lr=5e-5),
        fraction_optim=RMSpropOptimizerFactory(lr=2.5e-9),
        target_update_freq=2500,
    ).to(device)
    buffer = VectorReplayBuffer(10_000, n_envs, ignore_obs_next=True, save_only_last_obs=True, stack_num=4)
    collector = Collector(algorithm, envs, buffer, exploration_noise=True)
    collector.collect(n_step=WARM_UP // 2, random=True, reset_before_collect=True)
    rollout = max(n_envs, TRANSITIONS_PER_UPDATE)

    def train(n_steps):
        start = time.perf_counter()
        with policy_within_training_step(policy):
            for _ in range(n_steps // rollout):
                collector.collect(n_step=rollout)
                for _ in range(rollout // TRANSITIONS_PER_UPDATE):
                    algorithm.update(buffer, 32)
        return n_steps // rollout * rollout / (time.perf_counter() - start)

    train(WARM_UP // 2)
    return train(steps)


def tianshou_python(folder):
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    torch = f"torch=={version('torch').split('+')[0]}"
    packages = [torch, "tianshou", "numpy<2.3", "ale-py", "opencv-python-headless"]
    subprocess.run([python, "-m", "pip", "install", "-qq", *packages], check=True)
    return python


def compare(args):
    pythons = dict.fromkeys(["fqf", "fqf-float32", "qrdqn"], sys.executable)
    pythons["tianshou"] = tianshou_python(args.tianshou_venv)
    speeds = {name: [] for name in pythons}
    for _ in range(args.repeats):
        for name, python in pythons.items():
            command = [python, __file__, *sys.argv[1:], "--only", name]
            speeds[name].append(float(subprocess.check_output(command).split()[-1]))
            print(f"{name}: {speeds[name][-1]:.1f} steps/s", file=sys.stderr)
    print("| | steps/s, each run | median | × Tianshou |\n|---|---|---|---|")
    for name, runs in speeds.items():
        median, peer = statistics.median(runs), statistics.median(speeds["tianshou"])
        print(f"| {name} | {', '.join(f'{speed:.1f}' for speed in runs)} | {median:.1f} | {median / peer:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="PongNoFrameskip-v4")
    parser.add_argument("--n-envs", type=int, default=1, choices=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--steps", type=int, default=640)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tianshou-venv", type=Path, default=Path(".venv-tianshou"))
    parser.add_argument("--only", help="time one contender in this process")
    args = parser.parse_args()
    if args.only == "tianshou":
        print(time_tianshou(args.game, args.n_envs, args.steps, args.device))
    elif args.only:
        print(time_sb3(args.only, args.game, args.n_envs, args.steps, args.device))
    else:
        compare(args)
