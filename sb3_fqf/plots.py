"""Pictures of return distributions, for this package's models and for QRDQN. It needs the ``plots`` extra.

Each function draws on the axes that it is given, or on a new figure that pyplot does not track, and returns the figure.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import imageio
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv

from sb3_fqf import checks
from sb3_fqf.distribution import ReturnDistribution
from sb3_fqf.masks import masks_for
from sb3_fqf.off_policy import Observation
from sb3_fqf.rollouts import as_vec_env, greedy, predicted_and_realised

_CHOSEN, _OTHER = "#d95f02", "#4c78a8"
_N_BINS = 60


def plot_distributions(
    model: OffPolicyAlgorithm,
    observation: Observation,
    action_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each action's return distribution at one state, with a tick at its mean. The greedy action is orange."""
    distributions, chosen = _at_one_state(model, observation)
    names = _names(model, action_names)
    ax = ax or _new_figure(6, 1.2 + 0.45 * len(names)).subplots()
    _draw_distributions(ax, distributions, chosen, names, _limits(distributions.values))
    return cast(Figure, ax.figure)


def plot_quantile_function(
    model: OffPolicyAlgorithm, observation: Observation, action: int | None = None, ax: Axes | None = None
) -> Figure:
    """The quantile function of one action, by default the greedy one, with the fractions that the model proposes."""
    distributions, chosen = _at_one_state(model, observation)
    start = int(model.action_space.start)  # type: ignore[attr-defined]
    action = (
        start + chosen
        if action is None
        else checks.integer("action", action, start, start + distributions.shape[0] - 1)
    )
    z = distributions[action - start]
    taus = np.append(0, z.probs.cumsum())
    ax = ax or _new_figure(6, 4).subplots()
    ax.vlines(taus, 0, 1, transform=ax.get_xaxis_transform(), color="0.85", linewidth=0.8, label="fractions τ")
    ax.stairs(z.values, taus, baseline=None, color=_OTHER, linewidth=2, label="quantile function")
    ax.plot(taus[1:] - z.probs / 2, z.values, "o", color=_CHOSEN, markersize=4, label="values at the midpoints")
    ax.set(xlabel="fraction τ", ylabel=f"return of action {action}", xlim=(0, 1))
    # A rising curve leaves free either the corner above its start or the one below its end.
    rises_early = z.quantile(0.5) > (z.values[0] + z.values[-1]) / 2
    ax.legend(loc="lower right" if rises_early else "upper left")
    return cast(Figure, ax.figure)


def plot_calibration(model: OffPolicyAlgorithm, env: GymEnv, n_episodes: int = 100, max_steps: int = 30_000) -> Figure:
    """Predicted against realised discounted returns. A model can be trusted where both panels follow the diagonal.

    The arguments are those of :func:`sb3_fqf.rollouts.predicted_and_realised`.
    """
    predicted, realised = predicted_and_realised(model, env, n_episodes, max_steps)
    figure = _new_figure(10, 4.6)
    quantiles, coverage = figure.subplots(1, 2)
    taus = np.linspace(0.025, 0.975, 39)

    # Errors of opposite signs in good and bad states would cancel in a single group.
    means = predicted.mean()
    groups = np.digitize(means, np.quantile(means, [1 / 3, 2 / 3]), right=True)
    for group in np.unique(groups):
        members = groups == group
        mixture = ReturnDistribution(predicted.values[members].ravel(), predicted.probs[members].ravel())
        outcomes, label = ReturnDistribution(realised[members]), f"states with Q near {mixture.mean():.3g}"
        quantiles.plot(mixture.quantile(taus), outcomes.quantile(taus), "o", markersize=4, alpha=0.7, label=label)
    low, high = _limits(np.array([quantiles.dataLim.min, quantiles.dataLim.max]))
    quantiles.plot([low, high], [low, high], "k--", linewidth=1)
    quantiles.set(xlabel="predicted quantile", ylabel="realised quantile", xlim=(low, high), ylim=(low, high))
    quantiles.legend(loc="upper left")

    # Where the return is certain, the slightest error moves the line to 0 or 1. The band shows when that is all.
    slack = 0.02 * (high - low)
    errors = realised[:, None] - predicted.quantile(taus)
    fewest, exact, most = ((errors <= margin).mean(axis=0) for margin in (-slack, 0, slack))
    coverage.fill_between(taus, fewest, most, color=_OTHER, alpha=0.2, label=f"allowing an error of ±{slack:.2g}")
    coverage.plot(taus, exact, color=_OTHER, label="exactly")
    coverage.plot([0, 1], [0, 1], "k--", linewidth=1)
    coverage.set(
        xlabel="fraction τ", ylabel="share of returns below the predicted τ-quantile", xlim=(0, 1), ylim=(0, 1)
    )
    coverage.legend(loc="upper left")
    figure.suptitle(f"Calibration over {len(realised):,} steps of {n_episodes:,} episodes")
    return figure


def record_video(
    model: OffPolicyAlgorithm,
    env: GymEnv,
    path: str | Path,
    action_names: Sequence[str] | None = None,
    max_steps: int = 2000,
    fps: float = 15,
) -> None:
    """Write an MP4 of one greedy episode, with the distributions beside the game.

    :param env: an environment made with ``render_mode="rgb_array"``; of a vector environment, the first is shown
    """
    vec_env, names, path = as_vec_env(model, env), _names(model, action_names), Path(path)
    max_steps, fps = checks.integer("max_steps", max_steps), checks.number("fps", fps, above=True)
    if vec_env.render_mode != "rgb_array":
        raise ValueError(f'A video needs an environment with `render_mode="rgb_array"`, not {vec_env.render_mode!r}')
    if path.suffix.lower() != ".mp4":
        raise ValueError(f"The video's path must end in .mp4, not {path.name!r}")
    path.parent.mkdir(parents=True, exist_ok=True)

    figure = _new_figure(9.6, 4.8)
    canvas = FigureCanvasAgg(figure)
    game, ax = figure.subplots(1, 2, width_ratios=[2, 3])
    obs: Any = vec_env.reset()
    picture = game.imshow(np.asarray(vec_env.get_images()[0]))
    game.set_axis_off()
    seen = np.empty(0)  # the axis only ever widens, so that the picture holds still
    with imageio.get_writer(path, fps=fps) as video:
        for _ in range(max_steps):
            distributions, actions = greedy(model, obs, masks_for(model, vec_env))
            seen = np.quantile(np.append(seen, distributions.values[0]), [0, 1])
            picture.set_data(np.asarray(vec_env.get_images()[0]))
            _draw_distributions(ax, distributions[0], int(actions[0]), names, _limits(seen))
            canvas.draw()
            figure.set_layout_engine("none")
            video.append_data(np.asarray(canvas.buffer_rgba())[..., :3])
            for artist in [*ax.patches, *ax.collections]:
                artist.remove()
            obs, _, dones, _ = vec_env.step(actions + model.action_space.start)  # type: ignore[attr-defined]
            if dones[0]:
                break


def _new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def _at_one_state(model: OffPolicyAlgorithm, observation: Observation) -> tuple[ReturnDistribution, int]:
    distributions, chosen = greedy(model, observation)
    if chosen.size != 1:
        raise ValueError(f"A picture shows one observation, not a batch of {chosen.size}")
    return (distributions[0] if chosen.ndim else distributions), chosen.item()


def _names(model: OffPolicyAlgorithm, action_names: Sequence[str] | None) -> list[str]:
    start, n_actions = model.action_space.start, model.action_space.n  # type: ignore[attr-defined]
    names = [f"action {start + i}" for i in range(n_actions)] if action_names is None else list(action_names)
    if len(names) != n_actions:
        raise ValueError(f"`action_names` has {len(names)} names for {n_actions} actions")
    return names


def _limits(values: np.ndarray) -> tuple[float, float]:
    low, high = values.min(), values.max()
    margin = 0.05 * (high - low) or 0.5
    return low - margin, high + margin


def _draw_distributions(
    ax: Axes, distributions: ReturnDistribution, chosen: int, names: list[str], limits: tuple[float, float]
) -> None:
    """A histogram for each action, in rows on one scale."""
    # Spread each atom halfway to its neighbours, or a smooth law would look like a comb.
    edges = np.linspace(*limits, _N_BINS + 1)
    midpoints = distributions.probs.cumsum(axis=-1) - distributions.probs / 2
    masses = np.diff(
        [np.interp(edges, *row, left=0, right=1) for row in zip(distributions.values, midpoints, strict=True)]
    )
    rows = -np.arange(len(names))
    for action, (row, mass) in enumerate(zip(rows, masses, strict=True)):
        colour = _CHOSEN if action == chosen else _OTHER
        ax.stairs(row + 0.85 * mass / masses.max(), edges, baseline=row, fill=True, color=colour)
    ax.hlines(rows, *limits, color="0.8", linewidth=0.8, zorder=0)
    ax.vlines(distributions.mean(), rows - 0.12, rows + 0.2, color="black", linewidth=1.5)
    ax.set_yticks(rows + 0.2, names, parse_math=False)
    ax.set(xlabel="return", xlim=limits, ylim=(rows[-1] - 0.25, 1))
    ax.tick_params(left=False)
    ax.spines[["left", "right", "top"]].set_visible(False)
