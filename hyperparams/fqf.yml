# Hyperparameters in RL Zoo's format. Whatever is not listed keeps FQF's default.

# Any environment that is not listed below and is not an Atari game.
default:
  policy: MlpPolicy
  n_timesteps: 500_000
  learning_rate: lin_0.001
  buffer_size: 100_000
  batch_size: 64
  learning_starts: 1000
  n_steps: 3
  target_update_interval: 1000
  exploration_final_eps: 0.05

atari:
  atari_vec_env: true # sb3_fqf's make_atari_vec_env, in the place of env_wrapper and frame_stack
  policy: CnnPolicy
  n_timesteps: 10_000_000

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
  boundary_share: 0.25
  policy_kwargs: "dict(n_quantiles=8, n_cosines=16, net_arch=[128, 128, 64])"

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

MountainCar-v0:
  <<: *control
  n_timesteps: 120_000
  learning_rate: lin_0.004
  buffer_size: 30_000
  gamma: 0.99
  n_steps: 10
  train_freq: 16 # a policy that holds still for half a swing finds the flag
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

# The -v1 ids have each game's own actions, and the -v0 ids all six.
MinAtar/Breakout-v1: &minatar
  policy: sb3_fqf.minatar.MinAtarPolicy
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
MinAtar/Asterix-v1: *minatar
MinAtar/Freeway-v1: *minatar
MinAtar/Seaquest-v1: *minatar
MinAtar/SpaceInvaders-v1: *minatar
MinAtar/Asterix-v0: *minatar
MinAtar/Breakout-v0: *minatar
MinAtar/Freeway-v0: *minatar
MinAtar/Seaquest-v0: *minatar
MinAtar/SpaceInvaders-v0: *minatar
