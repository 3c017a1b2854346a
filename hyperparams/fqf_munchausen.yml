# For score on MinAtar: sb3-fqf train --env MinAtar/Seaquest-v1 --conf-file fqf_munchausen.yml
# Munchausen adds its own terms to the rewards, so the distributions are no longer those of the return.

MinAtar/Breakout-v1: &minatar
  policy: sb3_fqf.minatar.MinAtarPolicy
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
  munchausen: true
  policy_kwargs: {dueling: true}
MinAtar/Asterix-v1: *minatar
MinAtar/Freeway-v1: *minatar
MinAtar/Seaquest-v1: *minatar
MinAtar/SpaceInvaders-v1: *minatar
MinAtar/Asterix-v0: *minatar
MinAtar/Breakout-v0: *minatar
MinAtar/Freeway-v0: *minatar
MinAtar/Seaquest-v0: *minatar
MinAtar/SpaceInvaders-v0: *minatar
