"""One contender of speed.py, in a process of its own. For each number of seconds read, it trains and prints steps/s.

Each has batch 32 and an update every 4 transitions, and acts greedily on 99% of its steps.
"""

import sys
import time

WARM_UP = 256
TRANSITIONS_PER_UPDATE = 4
COMPACT = {"features_extractor_kwargs": {"features_dim": 512}, "net_arch": [128]}
SB3 = {
    "fqf": ("FQF", {}),
    "fqf-float32": ("FQF", {"precision": "float32"}),
    "fqf-compact": ("FQF", {"policy_kwargs": COMPACT}),
    "fqf-eager": ("FQF", {"cuda_graphs": False}),
    "iqn": ("IQN", {}),
    "c51": ("C51", {"v_min": -100, "v_max": 100}),
    "qrdqn": ("QRDQN", {}),
    "qrdqn-32": ("QRDQN", {"policy_kwargs": {"n_quantiles": 32}}),
}
TIANSHOU = ("tianshou-fqf", "tianshou-iqn")


def sb3_model(name, env_id, n_envs=1, **overrides):
    from sb3_contrib import QRDQN
    from stable_baselines3.common.env_util import make_vec_env

    import sb3_fqf
    from sb3_fqf.atari import make_atari_vec_env
    from sb3_fqf.minatar import MinAtarPolicy, register_envs

    register_envs()
    if "NoFrameskip" in env_id or env_id.startswith("ALE/"):
        policy, env = "CnnPolicy", make_atari_vec_env(env_id, n_envs)
    else:
        policy, env = MinAtarPolicy if env_id.startswith("MinAtar/") else "MlpPolicy", make_vec_env(env_id, n_envs)
    algorithm, kwargs = SB3[name]
    settings = {
        "policy": policy,
        "env": env,
        "buffer_size": 10_000,
        "learning_starts": WARM_UP - max(4 * TRANSITIONS_PER_UPDATE, 2 * n_envs),
        "train_freq": max(TRANSITIONS_PER_UPDATE // n_envs, 1),
        "gradient_steps": max(n_envs // TRANSITIONS_PER_UPDATE, 1),
        "exploration_initial_eps": 0.01,
        "seed": 0,
    }
    algorithm = QRDQN if algorithm == "QRDQN" else getattr(sb3_fqf, algorithm)
    return algorithm(**settings | kwargs | overrides).learn(WARM_UP)


def trained_fqf(path, env_id, n_envs, device):
    from sb3_fqf import FQF

    saved = FQF.load(path, device=device)
    model = sb3_model("fqf", env_id, n_envs, device=device, policy_kwargs=saved.policy_kwargs)
    model.set_parameters(saved.get_parameters())
    return model


def sb3_trainer(model):
    def train(steps):
        before = model.num_timesteps
        return model.learn(steps, reset_num_timesteps=False).num_timesteps - before

    return train


def tianshou_trainer(name, game, n_envs, device):
    import ale_py  # noqa: F401  (registers the games)
    import gymnasium as gym
    from tianshou.algorithm.modelfree.fqf import FQF, FQFPolicy
    from tianshou.algorithm.modelfree.iqn import IQN, IQNPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory, RMSpropOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.env.atari.atari_network import DQNet
    from tianshou.env.atari.atari_wrapper import wrap_deepmind
    from tianshou.utils.net.discrete import FractionProposalNetwork, FullQuantileFunction, ImplicitQuantileNetwork
    from tianshou.utils.torch_utils import policy_within_training_step

    envs = DummyVectorEnv([lambda: wrap_deepmind(gym.make(game))] * n_envs)
    actions = envs.action_space[0]
    convolutions = DQNet(4, 84, 84, actions.n, features_only=True)
    network = {"preprocess_net": convolutions, "action_shape": actions.n, "hidden_sizes": [512]}
    acting = {"action_space": actions, "eps_training": 0.01}
    learning = {"optim": AdamOptimizerFactory(lr=5e-5), "target_update_freq": 2500}
    if name == "tianshou-fqf":
        fractions = FractionProposalNetwork(32, 3136)
        policy = FQFPolicy(model=FullQuantileFunction(**network), fraction_model=fractions, **acting)
        algorithm = FQF(policy=policy, fraction_optim=RMSpropOptimizerFactory(lr=2.5e-9), **learning).to(device)
    else:
        samples = {"online_sample_size": 32, "target_sample_size": 32}
        policy = IQNPolicy(model=ImplicitQuantileNetwork(**network), **samples, **acting)
        algorithm = IQN(policy=policy, **learning).to(device)
    buffer = VectorReplayBuffer(10_000, n_envs, ignore_obs_next=True, save_only_last_obs=True, stack_num=4)
    collector = Collector(algorithm, envs, buffer, exploration_noise=True)
    collector.collect(n_step=WARM_UP, random=True, reset_before_collect=True)
    rollout = max(n_envs, TRANSITIONS_PER_UPDATE)

    def train(steps):
        with policy_within_training_step(policy):
            for _ in range(0, steps, rollout):
                collector.collect(n_step=rollout)
                for _ in range(rollout // TRANSITIONS_PER_UPDATE):
                    algorithm.update(buffer, 32)
        return len(range(0, steps, rollout)) * rollout

    return train


def speed(train, steps):
    start = time.perf_counter()
    return train(max(int(steps), 1)) / (time.perf_counter() - start)


if __name__ == "__main__":
    name, env_id, n_envs, device = sys.argv[1:]
    if name in TIANSHOU:
        train = tianshou_trainer(name, env_id, int(n_envs), device)
    elif name.endswith(".zip"):
        train = sb3_trainer(trained_fqf(name, env_id, int(n_envs), device))
    else:
        train = sb3_trainer(sb3_model(name, env_id, int(n_envs), device=device))
    latest = speed(train, 16)
    for seconds in sys.stdin:
        print(latest := speed(train, latest * float(seconds)), flush=True)
