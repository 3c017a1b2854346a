# C51's hyperparameters in RL Zoo's format. Whatever is not listed keeps C51's default.

# Set v_min and v_max to cover your environment's discounted returns. Training warns of one that they do not.
default: &default
  policy: MlpPolicy
  n_timesteps: 500_000
  n_envs: 4
  train_freq: 1
  learning_rate: lin_0.002
  learning_starts: 1000
  batch_size: 64
  target_update_interval: 500
  n_steps: 3

CartPole-v1: {<<: *default, n_timesteps: 100_000, n_steps: 10, v_min: 0, v_max: 100}
Acrobot-v1: {<<: *default, n_timesteps: 100_000, v_min: -100, v_max: 0}
MountainCar-v0: {<<: *default, n_timesteps: 120_000, normalize: "dict(norm_reward=False)", v_min: -100, v_max: 0}
LunarLander-v3: {<<: *default, v_min: -400, v_max: 200}

atari:
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 10_000_000
  learning_rate: 0.00025

# The -v1 ids have each game's own actions, and the -v0 ids all six.
MinAtar/Breakout-v1: &minatar
  policy: CnnPolicy
  n_timesteps: 400_000
  n_envs: 16
  learning_rate: lin_0.002
  buffer_size: 100_000
  batch_size: 64
  learning_starts: 5000
  n_steps: 3
  train_freq: 1
  target_update_interval: 1000
  exploration_fraction: 0.125
  v_min: 0
  v_max: 20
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
