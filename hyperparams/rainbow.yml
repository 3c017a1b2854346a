# Rainbow (Hessel et al., 2018): sb3-fqf train --algo c51 --env PongNoFrameskip-v4 --conf-file rainbow.yml

atari:
  atari_vec_env: true
  policy: CnnPolicy
  n_timesteps: 50_000_000
  learning_rate: 0.0000625
  learning_starts: 20_000
  target_update_interval: 8000
  n_steps: 3
  double_q: true
  prioritized_replay: true
  exploration_initial_eps: 0 # the noisy layers explore
  exploration_final_eps: 0
  policy_kwargs: "dict(dueling=True, noisy=True, optimizer_kwargs=dict(eps=1.5e-4))"
