# A small network, for training on a CPU: sb3-fqf train --env PongNoFrameskip-v4 --conf-file fqf_compact.yml

atari:
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 10_000_000
  n_envs: 8
  train_freq: 1
  gradient_steps: 2
  policy_kwargs: "dict(features_extractor_kwargs=dict(features_dim=512), net_arch=[128])"
