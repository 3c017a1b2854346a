# The paper's network and the default loss, with the settings of Tianshou's Atari example

atari:
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 1_000_000
  n_envs: 10
  buffer_size: 100_000
  learning_starts: 320
  train_freq: 1
  n_steps: 3
  target_update_interval: 5000
  exploration_fraction: 1.0
  exploration_final_eps: 0.05
  policy_kwargs: "dict(optimizer_kwargs=dict(eps=1e-8), normalize_images=False)"
