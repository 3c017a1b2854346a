# IQN's hyperparameters in RL Zoo's format. Whatever is not listed keeps IQN's default.

default: &default
  policy: MlpPolicy
  n_timesteps: 500_000
  n_envs: 4
  n_steps: 3
  train_freq: 1
  batch_size: 64
  learning_rate: lin_0.001
  learning_starts: 1000
  target_update_interval: 500

CartPole-v1:
  <<: *default
  n_timesteps: 100_000
  n_steps: 20
  policy_kwargs: "dict(n_quantiles=8)"

atari:
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 10_000_000
