# The Atari settings of Yang et al. (2019): sb3-fqf train --env PongNoFrameskip-v4 --conf-file fqf_paper.yml

atari:
  # SB3's wrappers, so that scores compare with RL Zoo's published ones.
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 50_000_000
  learning_rate: 0.00005
  buffer_size: 1_000_000
  learning_starts: 50_000
  batch_size: 32
  gamma: 0.99
  train_freq: 4
  target_update_interval: 10_000
  exploration_fraction: 0.02 # a million steps, as in DQN
  exploration_final_eps: 0.01
  kappa: 1
  fraction_lr_scale: 0.00005 # 2.5e-9 in all
  boundary_share: 1
  train_boundaries: false
  precision: float32
  policy_kwargs: >-
    dict(n_quantiles=32, n_cosines=64, net_arch=[512], logit_bound=None, optimizer_kwargs=dict(eps=0.01 / 32),
    fraction_optimizer_class=th.optim.RMSprop, fraction_optimizer_kwargs=dict(alpha=0.95, eps=1e-5))
