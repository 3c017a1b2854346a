"""The upload step of ``sb3-fqf push_to_hub``.

Zoo's own creates a public repository before anything is ready, uploads local paths, and writes commands that fail here.
"""

import argparse
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_fqf.hub import Repository, repository_files
from sb3_fqf.hub.card import ZooUsage
from sb3_fqf.hub.privacy import scrub

#: The flags of the training command that say what was trained, and nothing about where.
_PUBLIC_FLAGS = ("algo", "env", "env_kwargs", "eval_env_kwargs", "gym_packages", "hyperparams", "n_timesteps", "seed")


def publisher(args: argparse.Namespace) -> Callable[..., None]:
    """A function to stand in for Zoo's ``package_to_hub``."""

    def package_to_hub(model: BaseAlgorithm, model_name: Any, *positional: Any, **options: Any) -> None:
        _, _, run, _, env_kwargs, env_name, env = positional
        destination = Repository(str(options["repo_id"]), args.private, revision=None, token=None)
        flags, config = (yaml.unsafe_load((run / env_name / name).read_bytes()) for name in ("args.yml", "config.yml"))
        documents = {
            "args.yml": {name: flags.get(name) for name in _PUBLIC_FLAGS},
            "config.yml": config,
            "env_kwargs.yml": {name: value for name, value in env_kwargs.items() if name != "render_mode"},
        }
        packages = args.gym_packages or flags.get("gym_packages") or []
        files = repository_files(
            model,
            destination.repo_id,
            zoo=ZooUsage(args.algo, env_name.gym_id, model_name.filename, packages, scrub(config)),
            deterministic=options["is_deterministic"],
            video_length=options["video_length"] if options["generate_video"] else 0,
        )
        files |= {name: yaml.dump(scrub(document)).encode() for name, document in documents.items()}
        files["train_eval_metrics.zip"] = _metrics(run)
        url = destination.upload(files, options["commit_message"])
        env.close()
        print(
            f"Pushed to {url}" + (". A new repository is private, unless you pass --public." * (args.private is None))
        )

    return package_to_hub


def _metrics(run: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in [*run.glob("evaluations.npz"), *run.glob("*monitor.csv")]:
            archive.write(path, path.name)
    return content.getvalue()
