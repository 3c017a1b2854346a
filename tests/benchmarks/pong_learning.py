"""Train on Pong with Tianshou's settings, and print the score on whole games every 100,000 steps as CSV."""

import argparse

from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_fqf import FQF
from sb3_fqf.atari import make_atari_vec_env

GAMES = 10
REPORT_EVERY = 100_000
LOGGED = ("mean_q", "fraction_entropy", "fraction_max_prob", "crossed_quantiles")


def pong(n_envs, seed, evaluation=False):
    return make_atari_vec_env("PongNoFrameskip-v4", n_envs, seed, evaluation=evaluation)


class Report(BaseCallback):
    def _on_step(self):
        if self.num_timesteps % REPORT_EVERY == 0:
            env = pong(GAMES, self.model.seed + self.num_timesteps, evaluation=True)
            training_rate, self.model.exploration_rate = self.model.exploration_rate, 0.005
            mean, std = evaluate_policy(self.model, env, GAMES, deterministic=False)
            self.model.exploration_rate = training_rate
            logged = (f"{self.logger.name_to_value[f'train/{name}']:.3f}" for name in LOGGED)
            print(self.num_timesteps, f"{mean:.2f}", f"{std:.2f}", *logged, sep=",", flush=True)
        return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoints", help="a folder for the model at each report")
    parser.add_argument("--scale-pixels", action="store_true", help="divide by 255, which Tianshou does not")
    args = parser.parse_args()
    model = FQF(
        "CnnPolicy",
        pong(10, args.seed),
        buffer_size=100_000,
        learning_starts=320,
        train_freq=1,
        n_steps=3,
        target_update_interval=5000,
        exploration_fraction=1_000_000 / args.steps,
        exploration_final_eps=0.05,
        policy_kwargs={"optimizer_kwargs": {"eps": 1e-8}, "normalize_images": args.scale_pixels},
        seed=args.seed,
    )
    print("steps", "score", "score_std", *LOGGED, sep=",")
    checkpoints = [CheckpointCallback(REPORT_EVERY // model.n_envs, args.checkpoints)] if args.checkpoints else []
    model.learn(args.steps, [*checkpoints, Report()], log_interval=None)
