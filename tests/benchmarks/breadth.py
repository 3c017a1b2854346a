"""Times of everything else that users call, at small and large sizes. Prints a Markdown table."""

import argparse
import io
import pickle
import statistics
import subprocess
import sys
import timeit

import numpy as np
import torch as th

from sb3_fqf import predict_distribution
from sb3_fqf.replay import PrioritizedReplayBuffer
from tests.benchmarks.contenders import sb3_model, sb3_trainer, speed

PONG = "PongNoFrameskip-v4"


def milliseconds(call, seconds=0.5):
    """The median of the calls that fit in the time, after one to warm up."""
    repeats = max(int(seconds / timeit.timeit(call, number=1)), 1)
    return 1000 * statistics.median(timeit.repeat(call, number=1, repeat=repeats))


def row(what, *values):
    print(f"| {what} | {' | '.join(f'{value:,.{0 if value >= 10 else 2}f}' for value in values)} |", flush=True)


def steps_per_second(model):
    train = sb3_trainer(model)
    return speed(train, 1.5 * speed(train, 16))


def calls():
    print("\n| ms | FQF | QRDQN |\n|---|---|---|")
    for env_id, label in [("CartPole-v1", "vector"), (PONG, "Atari")]:
        models = [sb3_model(name, env_id) for name in ("fqf", "qrdqn")]
        for n in (1, 256):
            obs = models[0].replay_buffer.observations[:n][:, 0]
            for name, call in [
                ("predict", lambda model, obs=obs: model.predict(obs, deterministic=True)),
                ("predict_distribution", lambda model, obs=obs: predict_distribution(model, obs)),
            ]:
                row(f"`{name}`, {n} {label}", *(milliseconds(lambda m=m, f=call: f(m)) for m in models))
    files = {model: io.BytesIO() for model in models}
    row("`save`, Atari", *(milliseconds(lambda m=m: files[m].seek(0) or m.save(files[m])) for m in models))
    row("`load`, Atari", *(milliseconds(lambda m=m: type(m).load(io.BytesIO(files[m].getvalue()))) for m in models))

    def started(*arguments):
        return milliseconds(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True))

    row("import", started("-c", "from sb3_fqf import FQF"), started("-c", "from sb3_contrib import QRDQN"))
    row(
        "`train --help`, beside Zoo's",
        *(started("-m", *each, "--help") for each in (["sb3_fqf", "train"], ["rl_zoo3.train"])),
    )


def sizes():
    print("\n| steps/s | FQF | QRDQN |\n|---|---|---|")
    cases = {
        **{f"Pong, {n} fractions": (PONG, 1, {"policy_kwargs": {"n_quantiles": n}}) for n in (8, 32, 200)},
        "Pong, batch 512": (PONG, 1, {"batch_size": 512, "learning_starts": 250}),
        "Pong, 64 environments": (PONG, 64, {}),
        "Seaquest, 18 actions": ("SeaquestNoFrameskip-v4", 1, {}),
        **{f"CartPole, {n} fractions": ("CartPole-v1", 1, {"policy_kwargs": {"n_quantiles": n}}) for n in (8, 200)},
        "CartPole, batch 512": ("CartPole-v1", 1, {"batch_size": 512}),
    }
    for what, (env_id, n_envs, settings) in cases.items():
        row(what, *(steps_per_second(sb3_model(name, env_id, n_envs, **settings)) for name in ("fqf", "qrdqn")))
    th.set_num_threads(1)
    ours = sb3_model("fqf", "MinAtar/Breakout-v1")
    network = {"features_extractor_class": ours.policy.features_extractor_class, "net_arch": [64]}
    theirs = sb3_model("qrdqn", "MinAtar/Breakout-v1", policy="CnnPolicy", policy_kwargs=network)
    row("MinAtar Breakout, one thread", steps_per_second(ours), steps_per_second(theirs))


def tiled(buffer, times):
    """A full buffer with `times` copies of this one's transitions, each in memory of its own."""
    state = buffer.__getstate__()
    state["attributes"] |= {"buffer_size": times * buffer.buffer_size, "pos": 0}
    state["columns"] = {name: np.concatenate([rows] * times) for name, rows in state["columns"].items()}
    state["priorities"] = np.tile(state["priorities"], times)
    copies = [pickle.loads(pickle.dumps(state["stores"][""])) for _ in range(times)]
    for name in ("observations", "next_observations"):
        state["stores"][""][name] = [image for copy in copies for image in copy[name]]
    large = object.__new__(PrioritizedReplayBuffer)
    large.__setstate__(state)
    return large


def replay():
    print("\n| Pong transitions | 10,000 | 100,000 | 1,000,000 |\n|---|---|---|---|")
    model = sb3_model("fqf", PONG, 8, prioritized_replay=True, learning_starts=10_000)
    small, columns = model.learn(10_000).replay_buffer, []
    model.learning_starts = 0
    for times in (1, 10, 100):
        model.replay_buffer = buffer = tiled(small, times)
        saved = pickle.dumps(buffer, 5)
        columns.append(
            {
                "`sample(32)`, ms": milliseconds(lambda b=buffer: b.sample(32)),
                "drawing and updating 32 priorities, ms": milliseconds(
                    lambda b=buffer: b.update_priorities(b._tree.draw(32), np.random.random(32))
                ),
                "saving to memory, ms": milliseconds(lambda b=buffer: pickle.dumps(b, 5)),
                "loading from memory, ms": milliseconds(lambda s=saved: pickle.loads(s)),
                "saved size, MB": len(saved) / 1e6,
                "`learn()` with priorities, steps/s": steps_per_second(model),
            }
        )
    for what in columns[0]:
        row(what, *(column[what] for column in columns))


if __name__ == "__main__":
    tables = {"calls": calls, "replay": replay, "sizes": sizes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    for name in parser.parse_args().tables:
        tables[name]()
