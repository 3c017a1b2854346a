"""The model card: the Hub's metadata for reinforcement learning, and commands that work as they stand."""

import json
import re
import shlex
import string
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from huggingface_hub import EvalResult, ModelCardData
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecMonitor, VecNormalize, VecTransposeImage

from sb3_fqf.atari import AtariVecEnv
from sb3_fqf.atari.games import Rules
from sb3_fqf.hub.encoding import custom_settings, encode
from sb3_fqf.hub.privacy import scrub
from sb3_fqf.hub.wrappers import layers

_ATARI_WRAPPERS = {"NoopResetEnv", "MaxAndSkipEnv", "EpisodicLifeEnv", "FireResetEnv", "WarpFrame", "ClipRewardEnv"}
_ATARI_WRAPPERS |= {"AtariWrapper"}
# `from_pretrained` adds these itself, or they change nothing that the agent sees.
_KNOWN_LAYERS = (VecFrameStack, VecMonitor, VecNormalize, VecTransposeImage)
#: For each package of environments that readers will have, the lines that register them.
_REGISTRATIONS = {
    "gymnasium": "",
    "ale_py": "import ale_py  # registers the games\n",
    "sb3_fqf": "from sb3_fqf.minatar import register_envs\n\nregister_envs()\n",
}


class ZooUsage(NamedTuple):
    """What a card needs to give the commands of a model that was trained with the Zoo."""

    algo: str
    env_id: str
    zip_name: str
    gym_packages: list[str]
    hyperparameters: dict[str, Any]


class Task(NamedTuple):
    """An environment's id, and Python that makes it as ``env`` if it has no part of the user's own."""

    env_id: str | None = None
    is_atari: bool = False
    source: str | None = None

    @classmethod
    def of(cls, env: VecEnv | None) -> "Task":
        spec = env.get_attr("spec", 0)[0] if env is not None and env.has_attr("spec") else None
        if env is None or spec is None:
            return cls()
        is_atari, base = _package(spec) == "ale_py", env.unwrapped
        if not all(isinstance(layer, _KNOWN_LAYERS) for layer in layers(env)):
            return cls(spec.id, is_atari)
        return cls(spec.id, is_atari, _native_source(base) if isinstance(base, AtariVecEnv) else _sb3_source(env, spec))


def _package(spec: EnvSpec) -> str:
    return str(spec.entry_point).partition(".")[0]


def _native_source(env: AtariVecEnv) -> str:
    defaults = Rules.of(env.spec, {})._asdict()
    settings = "".join(f", {name}={value!r}" for name, value in env.rules._asdict().items() if value != defaults[name])
    call = f"make_atari_vec_env({env.spec.id!r}, evaluation=True{settings})"
    return f"from sb3_fqf.atari import make_atari_vec_env\n\nenv = {call}"


def _sb3_source(env: VecEnv, spec: EnvSpec) -> str | None:
    package, names = _package(spec), {wrapper.name for wrapper in spec.additional_wrappers} - {"Monitor"}
    registered = gym.registry[spec.id].kwargs if spec.id in gym.registry else {}
    kwargs = {key: value for key, value in spec.kwargs.items() if repr(value) != repr(registered.get(key))}
    kwargs.pop("render_mode", None)
    uses_atari_wrappers = "AtariWrapper" in names and env.get_attr("width", 0) == [84]
    if (
        package not in _REGISTRATIONS
        or names - (_ATARI_WRAPPERS if uses_atari_wrappers else set())
        or encode(scrub(kwargs)) != kwargs
    ):
        return None
    maker = "make_atari_env" if uses_atari_wrappers else "make_vec_env"
    imports = f"from stable_baselines3.common.env_util import {maker}\n{_REGISTRATIONS[package]}\n"
    return f"{imports}env = {maker}({spec.id!r}{f', env_kwargs={kwargs!r}' if kwargs else ''})"


def model_card(
    model: BaseAlgorithm,
    task: Task,
    results: dict[str, Any] | None,
    config: dict[str, Any] | None,
    location: str,
    revision: str | None,
    zoo: ZooUsage | None,
) -> str:
    """The repository's README.md."""
    algorithm, env_id = type(model).__name__, task.env_id or "a custom environment"
    metadata = ModelCardData(
        library_name="stable-baselines3",
        pipeline_tag="reinforcement-learning",
        tags=[env_id, "deep-reinforcement-learning", "reinforcement-learning", "stable-baselines3", "sb3_fqf"],
    )
    summary = f"Trained for {model.num_timesteps:,} steps with sb3_fqf and Stable-Baselines3."
    if results:
        score = f"{results['mean_reward']:.2f} +/- {results['std_reward']:.2f}"
        metadata.model_name = algorithm
        metadata.eval_results = [EvalResult("reinforcement-learning", env_id, env_id, "mean_reward", score)]
        metadata.eval_results[0].task_name, metadata.eval_results[0].metric_name = (
            "reinforcement-learning",
            "mean_reward",
        )
        summary += f" Its mean return over {results['n_eval_episodes']} episodes is {score}."
    parts = [f"---\n{metadata.to_yaml()}\n---", f"# {_as_text(algorithm)} on {_as_text(env_id)}", summary]
    if config:
        parts += _python_usage(config, task, location, revision, results["is_deterministic"] if results else True)
    if zoo:
        parts += _zoo_usage(zoo, location)
    settings = encode(zoo.hyperparameters) if zoo else config["arguments"] if config else {}
    return "\n\n".join([*parts, "## Settings", _fenced("json", json.dumps(settings, indent=2))]) + "\n"


def _python_usage(
    config: dict[str, Any], task: Task, location: str, revision: str | None, deterministic: bool
) -> list[str]:
    algorithm, customs = config["algorithm"], custom_settings(config["arguments"])
    arguments = [repr(location), *(["env"] if task.source else []), *([f"revision={revision!r}"] if revision else [])]
    load = f"model = {algorithm}.from_pretrained({', '.join(arguments + _own_arguments(config['arguments']))})"
    if task.source:
        code = (
            f"from stable_baselines3.common.evaluation import evaluate_policy\n{task.source}\n{load}\n"
            "env = model.get_env()  # with the model's frame stacking and normalisation, if it has any\n"
            "print(model.predict_distribution(env.reset()))\n"
            f"print(evaluate_policy(model, env, n_eval_episodes=1, deterministic={deterministic}))"
        )
    else:
        code = f"\n{load}\nprint(model.predict_distribution(model.observation_space.sample()))"
    notes = ["This needs sb3_fqf with its `hub` extra. It runs no code from this repository."]
    if customs:
        notes.append(f"First define or import the author's own {_as_text(', '.join(customs))}.")
    if not task.source:
        notes.append("To play, pass the author's environment as `env=` and use `model.get_env()`.")
    return ["## Use it from Python", " ".join(notes), _fenced("python", f"from sb3_fqf import {algorithm}\n{code}")]


def _own_arguments(arguments: dict[str, Any]) -> list[str]:
    """Source for the arguments that hold a class of the author's."""

    def source(value: Any) -> str:
        if isinstance(value, dict) and (name := value.get(":custom") or value.get(":class")):
            return name if name.isidentifier() else "..."
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {source(item)}" for key, item in value.items()) + "}"
        return repr(value)

    own_policy_kwargs = {key: value for key, value in arguments["policy_kwargs"].items() if custom_settings(value)}
    arguments = arguments | {"policy_kwargs": own_policy_kwargs}
    return [f"{name}={source(value)}" for name, value in arguments.items() if custom_settings(value)]


def _zoo_usage(zoo: ZooUsage, repo_id: str) -> list[str]:
    organization, _, name = repo_id.partition("/")
    run = ["--algo", zoo.algo, "--env", zoo.env_id, "-f", "logs"]
    packages = ["--gym-packages", *zoo.gym_packages] if zoo.gym_packages else []
    commands = [
        "TRUST_REMOTE_CODE=True "
        + shlex.join(["sb3-fqf", "load_from_hub", *run, "-orga", organization, "-name", name]),
        shlex.join(["sb3-fqf", "enjoy", *run, "--no-render", "-n", "5000", *packages]),
    ]
    note = "This needs sb3_fqf with its `zoo` extra. It unpickles the download, so run it only if you trust the author."
    return ["## Use it with RL Zoo", f"{note} Leave out `--no-render` to watch.", _fenced("sh", "\n".join(commands))]


def _as_text(text: str) -> str:
    """Escape whatever Markdown or HTML could read as markup."""
    markup = re.escape(string.punctuation.translate(str.maketrans("", "", "-/,")))
    return re.sub(f"([{markup}])", r"\\\1", " ".join(text.split()))


def _fenced(language: str, code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"
