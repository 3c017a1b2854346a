"""A model's methods for the Hugging Face Hub. They import :mod:`sb3_fqf.hub`, and so its extra, only when called."""

from pathlib import Path
from typing import Any, TypeVar

import torch as th
from stable_baselines3.common.type_aliases import GymEnv

from sb3_fqf import checks

Self = TypeVar("Self", bound="HubMethods")


class HubMethods:
    """Sharing an algorithm of this package."""

    def save_pretrained(self: Any, folder: str | Path, env: GymEnv | None = None, **evaluation: Any) -> None:
        """Write what ``push_to_hub`` would upload into a local folder."""
        _hub().save_pretrained(self, Path(folder), env, **evaluation)

    def push_to_hub(
        self: Any,
        repo_id: str,
        env: GymEnv | None = None,
        *,
        private: bool | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        commit_message: str | None = None,
        **evaluation: Any,
    ) -> str:
        """Evaluate the model, record it, and upload it with a model card in one commit. Return the repository's URL.

        :param env: where to evaluate and record; by default the training environment
        :param private: by default a new repository is private and an existing one stays as it is
        :param revision: the branch, which is created if need be
        :param token: by default the one that ``hf auth login`` stored
        :param evaluation: ``n_eval_episodes`` (10), ``deterministic`` (except on Atari) and ``video_length`` (1000)
        """
        hub = _hub()
        destination = hub.Repository(repo_id, private, revision, token)
        return destination.upload(hub.repository_files(self, repo_id, env, revision, **evaluation), commit_message)

    @classmethod
    def from_pretrained(
        cls: type[Self],
        repo_id_or_folder: str | Path,
        env: GymEnv | str | None = None,
        *,
        revision: str | None = None,
        token: str | bool | None = None,
        device: th.device | str = "auto",
        **overrides: Any,
    ) -> Self:
        """Load a model from the Hub or a folder. It unpickles nothing and imports nothing that the repository names.

        :param env: an environment, which gets the model's frame stacking and normalisation; see ``get_env()``
        :param revision: a branch, tag or commit
        :param overrides: arguments of the constructor. Classes of your own go here, as ``policy=`` or in
            ``policy_kwargs=``, which is merged with the saved one.
        """
        hub = _hub()
        return hub.load_model(cls, hub.download(repo_id_or_folder, revision, token), env, device, overrides)


def _hub() -> Any:
    with checks.needs_extra("hub"):
        from sb3_fqf import hub
    return hub
