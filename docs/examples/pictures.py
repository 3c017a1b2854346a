"""Draw the manual's pictures, from the neutral agent of cliff.py. Usage: python pictures.py [folder]"""

import sys
from pathlib import Path

from cliff import MOVES, SlipperyCliff, train
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env

from sb3_fqf.plots import plot_calibration, plot_distributions, plot_quantile_function

FORK = 6  # the cell above the start, where the two routes part

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
model = train(risk=None, seed=11)
figure = Figure(figsize=(10, 3.6), layout="constrained")
left, right = figure.subplots(1, 2)
plot_distributions(model, FORK, ["up (safe)", "right (risky)", *list(MOVES)[2:]], ax=left)
plot_quantile_function(model, FORK, ax=right)
figure.savefig(folder / "distributions.png")
plot_calibration(model, make_vec_env(SlipperyCliff, n_envs=50, seed=0), 1000).savefig(folder / "calibration.png")
