"""A run's logs, kept in its checkpoints so that they go on with no step missing or counted twice."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common import logger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.monitor import ResultsWriter

from sb3_fqf.saving import atomic_write, read_json, write_json

_EARLIER_EPISODES = "earlier.monitor.csv"
_BEST_SCORES = "best_scores.json"
#: The arrays of evaluations.npz, and the attributes of ``EvalCallback`` that they come from.
_HISTORIES = {
    "timesteps": "evaluations_timesteps",
    "results": "evaluations_results",
    "ep_lengths": "evaluations_length",
    "successes": "evaluations_successes",
}


def walk(callback: BaseCallback) -> Iterator[BaseCallback]:
    """``callback`` and every callback that runs at each step inside it."""
    yield callback
    for child in callback.callbacks if isinstance(callback, CallbackList) else ():
        yield from walk(child)


class RunLogs:
    """The ``Monitor`` files in ``folder``, the state of the evaluations in ``callback``, and TensorBoard's folder."""

    def __init__(self, folder: Path, model: BaseAlgorithm, callback: BaseCallback) -> None:
        self.folder, self.model, self.callback = folder, model, callback
        self.evaluators = [each for each in walk(callback) if isinstance(each, EvalCallback)]
        self._best_scores: list[float] | None = None

    def note_best_scores(self) -> None:
        """Best models are saved between checkpoints, so the scores to beat must outlive a crash too."""
        scores = [float(evaluator.best_mean_reward) for evaluator in self.evaluators]
        if scores and scores != self._best_scores:
            write_json(self.folder / _BEST_SCORES, scores)
            self._best_scores = scores

    def state(self) -> dict[str, Any]:
        """Everything to restore, as JSON."""
        return {
            "episodes": list(_read_episodes(self.folder)),
            "evaluations": [
                {key: np.asarray(getattr(evaluator, name)).tolist() for key, name in _HISTORIES.items()}
                for evaluator in self.evaluators
            ],
            "last_steps_of_events": [each.last_time_trigger for each in self._periodic_events()],
            "logger_folder": Path(self.model.logger.dir or "").name,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take the logs back to ``state``."""
        self._restore_episodes(state["episodes"])
        best_scores = read_json(self.folder / _BEST_SCORES) if (self.folder / _BEST_SCORES).exists() else []
        for evaluator, best_score in zip(self.evaluators, best_scores, strict=False):
            evaluator.best_mean_reward = best_score
        for evaluator, histories in zip(self.evaluators, state["evaluations"], strict=False):
            vars(evaluator).update({_HISTORIES[key]: history for key, history in histories.items()})
            if evaluator.log_path and histories["timesteps"]:
                with atomic_write(f"{evaluator.log_path}.npz") as file:
                    np.savez(file, **{key: history for key, history in histories.items() if history})
        for event, steps in zip(self._periodic_events(), state["last_steps_of_events"], strict=False):
            event.last_time_trigger = steps
        # Left alone, SB3 would write to the newest folder there, which may be another run's.
        if self.model.tensorboard_log and not self.model._custom_logger:
            formats = ["stdout", "tensorboard"] if self.model.verbose else ["tensorboard"]
            folder = Path(self.model.tensorboard_log, state["logger_folder"])
            self.model.set_logger(logger.configure(str(folder), formats))

    def _periodic_events(self) -> list[Any]:
        events = (each for each in walk(self.callback) if isinstance(each, EventCallback))
        return [event for event in events if hasattr(event, "last_time_trigger")]

    def _restore_episodes(self, episodes: list[dict[str, Any]]) -> None:
        # A new Monitor empties its file and restarts its clock, so the earlier episodes get a file of their own.
        earlier = self.folder / _EARLIER_EPISODES
        earlier.unlink(missing_ok=True)
        still_there = {episode["t"] for episode in _read_episodes(self.folder)}
        if episodes := [episode for episode in episodes if episode["t"] not in still_there]:
            start = min(episode["t"] for episode in episodes)
            extra_keys = {key for episode in episodes for key in episode} - {"r", "l", "t"}
            writer = ResultsWriter(str(earlier), {"t_start": start}, tuple(sorted(extra_keys)))
            for episode in sorted(episodes, key=lambda episode: episode["t"]):
                writer.write_row(episode | {"t": round(episode["t"] - start, 6)})
            writer.close()


def _read_episodes(folder: Path) -> Iterator[dict[str, Any]]:
    """The rows of the ``Monitor`` files, with the time of day in place of the time since each was opened."""
    for path in folder.glob("*monitor.csv"):
        lines = path.read_text().split("\n")[:-1]  # a crash may have cut the last one short
        if lines and lines[0].startswith("#"):
            start = json.loads(lines[0][1:])["t_start"]
            yield from (row | {"t": start + float(row["t"])} for row in csv.DictReader(lines[1:]))
