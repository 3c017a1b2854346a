# The same environments and settings for fqf, iqn, c51 and sb3-contrib's qrdqn, each with its own head:
# for algo in fqf iqn c51 qrdqn; do sb3-fqf train --algo $algo --env PongNoFrameskip-v4 --conf-file family.yml; done

atari: &atari
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 10_000_000
  n_envs: 8
  train_freq: 1
  gradient_steps: 2
  learning_starts: 50_000
  exploration_fraction: 0.1
  replay_buffer_class: sb3_fqf.CompactReplayBuffer

MinAtar/Asterix-v1: &minatar
  policy: CnnPolicy
  n_timesteps: 400_000
  n_envs: 16
  learning_rate: lin_0.001
  buffer_size: 100_000
  batch_size: 64
  learning_starts: 5000
  n_steps: 3 # QRDQN would ignore this beside a replay_buffer_class
  train_freq: 1
  target_update_interval: 1000
  exploration_fraction: 0.125
  policy_kwargs: "dict(features_extractor_class=sb3_fqf.minatar.MinAtarExtractor, net_arch=[64], n_quantiles=32)"
MinAtar/Breakout-v1: *minatar
MinAtar/Freeway-v1: *minatar
MinAtar/Seaquest-v1: *minatar
MinAtar/SpaceInvaders-v1: *minatar
