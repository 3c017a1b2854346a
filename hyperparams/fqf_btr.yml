# FQF with the recipe of Beyond The Rainbow (Clark et al., 2024), which wants a GPU:
# sb3-fqf train --env PongNoFrameskip-v4 --conf-file fqf_btr.yml

atari:
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 50_000_000
  n_envs: 64
  train_freq: 1
  batch_size: 256
  learning_rate: 0.0001
  learning_starts: 200_000
  target_update_interval: 32_000 # 500 updates
  gamma: 0.997
  n_steps: 3
  max_grad_norm: 10
  exploration_fraction: 0.04
  munchausen: true
  prioritized_replay: true
  replay_buffer_kwargs: "dict(priority_exponent=0.2)"
  policy_kwargs: >-
    dict(features_extractor_class=sb3_fqf.extractors.ImpalaCNN, n_quantiles=8, dueling=True, noisy=True,
    optimizer_kwargs=dict(eps=0.005 / 256))
