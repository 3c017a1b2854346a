# For short runs on a CPU: sb3-fqf train --env PongNoFrameskip-v4 --conf-file fqf_cpu.yml -n 5e5

atari: &atari
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 1_000_000
  n_envs: 16
  learning_rate: lin_0.0007
  buffer_size: 200_000
  batch_size: 64
  learning_starts: 10_000
  n_steps: 5
  train_freq: 1
  target_update_interval: 2000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
  boundary_share: 0.25
  policy_kwargs: >-
    dict(features_extractor_class=sb3_fqf.extractors.ForegroundCNN, n_quantiles=8, net_arch=[128], dueling=True)

# These settings do not learn Pong.
BreakoutNoFrameskip-v4:
  <<: *atari
  n_envs: 25
  learning_rate: lin_0.0004
  n_steps: 3
  munchausen: true
  policy_kwargs: >-
    dict(features_extractor_class=sb3_fqf.extractors.MotionCNN, n_quantiles=8, net_arch=[128], dueling=True)
