"""Train FQF on CartPole, then test the final policy. Usage: python cartpole.py [seed]"""

import sys

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fqf import FQF

env = VecNormalize(make_vec_env("CartPole-v1", n_envs=8), norm_reward=False)
model = FQF(
    "MlpPolicy",
    env,
    learning_rate=LinearSchedule(0.002, 0, 1),
    batch_size=128,
    learning_starts=1000,
    gamma=0.995,
    n_steps=20,
    train_freq=1,
    target_update_interval=250,
    exploration_fraction=0.2,
    exploration_final_eps=0.1,
    boundary_share=0.25,
    policy_kwargs={"n_quantiles": 8, "n_cosines": 16, "net_arch": [128, 128, 64]},
    seed=int(sys.argv[1]) if len(sys.argv) > 1 else 21,
).learn(50_000, progress_bar=True)

env.training = False  # the observations' statistics stay as they are
score, spread = evaluate_policy(model, env, n_eval_episodes=100)
print(f"Final score over 100 episodes: {score:.1f} ± {spread:.1f} (475 solves the task; 500 is the most)")
