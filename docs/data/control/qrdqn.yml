# sb3-contrib's QRDQN with the steps, update ratio and layers of FQF's entries in hyperparams/fqf.yml.

CartPole-v1: &control
  policy: MlpPolicy
  n_timesteps: 50_000
  n_envs: 8
  normalize: "dict(norm_reward=False)"
  learning_rate: lin_0.002
  batch_size: 128
  learning_starts: 1000
  gamma: 0.995
  n_steps: 20
  train_freq: 1
  target_update_interval: 250
  exploration_fraction: 0.2
  exploration_final_eps: 0.1
  policy_kwargs: "dict(n_quantiles=8, net_arch=[128, 128, 64])"

Acrobot-v1:
  <<: *control
  n_timesteps: 100_000
  normalize: false
  learning_rate: lin_0.0025
  gamma: 0.99
  n_steps: 3
  gradient_steps: 4
  exploration_fraction: 0.12
  exploration_final_eps: 0.02
  policy_kwargs: "dict(n_quantiles=32, net_arch=[128, 128, 64])"

MountainCar-v0:
  <<: *control
  n_timesteps: 120_000
  learning_rate: lin_0.004
  buffer_size: 30_000
  gamma: 0.99
  n_steps: 10
  train_freq: 16
  gradient_steps: 12
  target_update_interval: 1000
  exploration_fraction: 0.02
  exploration_final_eps: 0.01

LunarLander-v3:
  <<: *control
  n_timesteps: 100_000
  learning_rate: lin_0.003
  learning_starts: 2000
  n_steps: 10
  target_update_interval: 100
  exploration_fraction: 0.1
  policy_kwargs: "dict(n_quantiles=32, net_arch=[128, 128, 64])"
