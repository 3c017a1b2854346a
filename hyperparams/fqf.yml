# Hyperparameters in RL Zoo's format. Whatever is not listed keeps FQF's default.

atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 50_000
  learning_rate: lin_0.005
  batch_size: 128
  learning_starts: 1000
  n_steps: 10
  train_freq: 256
  gradient_steps: 64
  target_update_interval: 256
  exploration_fraction: 0.2
  exploration_final_eps: 0.02
  policy_kwargs: "dict(n_quantiles=8, net_arch=[64, 64])"
