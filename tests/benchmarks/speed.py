"""Steps a second of `learn()`, beside sb3-contrib's QRDQN and Tianshou. Prints a Markdown table.

The contenders take short turns, so that a busy spell slows them alike. Tianshou is installed from PyPI into a virtual
environment of its own on the first run.
"""

import argparse
import statistics
import subprocess
import sys
import venv
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks import contenders

ATARI = ["fqf", "fqf-float32", "fqf-compact", "iqn", "c51", "qrdqn", *contenders.TIANSHOU]


def tianshou_python(folder):
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    torch = f"torch=={version('torch').split('+')[0]}"
    packages = [torch, "tianshou", "numpy<2.3", "ale-py", "opencv-python-headless"]
    subprocess.run([python, "-m", "pip", "install", "-qq", *packages], check=True)
    return python


def turn(worker, seconds):
    print(seconds, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def compare(names, env_id, n_envs, device, repeats, seconds, tianshou=None):
    with ExitStack() as stack:
        workers = {}
        for name in names:
            python = tianshou if name in contenders.TIANSHOU else sys.executable
            command = [python, contenders.__file__, name, env_id, str(n_envs), device]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            workers[name] = stack.enter_context(subprocess.Popen(command, **pipes))
        runs = [{name: turn(worker, seconds) for name, worker in workers.items()} for _ in range(repeats + 1)]
    del runs[0]  # others were still starting
    peers = [name for name in names if name.startswith(("qrdqn", "tianshou"))]
    print(f"\n| {env_id} × {n_envs} | steps/s | slowest, fastest turn | × {' | × '.join(peers)} |")
    print("|---" * (3 + len(peers)) + "|")
    medians = {name: statistics.median(run[name] for run in runs) for name in names}
    for name, median in medians.items():
        speeds, ratios = [run[name] for run in runs], " | ".join(f"{median / medians[peer]:.2f}" for peer in peers)
        print(f"| {name} | {median:.1f} | {min(speeds):.1f}, {max(speeds):.1f} | {ratios} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="PongNoFrameskip-v4")
    parser.add_argument("--contenders", nargs="+", choices=[*contenders.SB3, *contenders.TIANSHOU], default=ATARI)
    parser.add_argument("--trained", nargs="+", default=[], metavar="ZIP", help="saved FQF models, as more contenders")
    parser.add_argument("--n-envs", type=int, nargs="+", default=[1, 8], choices=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--seconds", type=float, default=2, help="of a turn")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tianshou-venv", type=Path, default=Path(".venv-tianshou"))
    args = parser.parse_args()
    python = tianshou_python(args.tianshou_venv) if set(args.contenders) & set(contenders.TIANSHOU) else None
    for n_envs in args.n_envs:
        compare(args.trained + args.contenders, args.env, n_envs, args.device, args.repeats, args.seconds, python)
