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

# The -v1 ids have each game's own actions, and the -v0 ids all six.
MinAtar/Breakout-v1: &minatar
  policy: CnnPolicy
  n_timesteps: 400_000
  n_envs: 16
  learning_rate: lin_0.001
  buffer_size: 100_000
  batch_size: 64
  learning_starts: 5000
  n_steps: 3
  train_freq: 1
  target_update_interval: 1000
  exploration_fraction: 0.125
  policy_kwargs: "dict(features_extractor_class=sb3_fqf.minatar.MinAtarExtractor, net_arch=[64], n_quantiles=32)"
MinAtar/Asterix-v1: *minatar
MinAtar/Freeway-v1: *minatar
MinAtar/Seaquest-v1: *minatar
MinAtar/SpaceInvaders-v1: *minatar
MinAtar/Asterix-v0: *minatar
MinAtar/Breakout-v0: *minatar
MinAtar/Freeway-v0: *minatar
MinAtar/Seaquest-v0: *minatar
MinAtar/SpaceInvaders-v0: *minatar
