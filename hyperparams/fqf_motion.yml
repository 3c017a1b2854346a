# One setting for Atari games on a CPU: sb3-fqf train --env BreakoutNoFrameskip-v4 --conf-file fqf_motion.yml

atari:
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 1_000_000
  n_envs: 20
  learning_rate: lin_0.0006
  buffer_size: 200_000
  batch_size: 64
  learning_starts: 10_000
  n_steps: 5
  munchausen: true
  train_freq: 1
  target_update_interval: 2000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
  boundary_share: 0.25
  policy_kwargs: >-
    dict(features_extractor_class=sb3_fqf.extractors.MotionCNN, n_quantiles=8, net_arch=[128], dueling=True)
