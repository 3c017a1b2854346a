"""Real processes, forked from a server that has made the slow imports already."""

import multiprocessing
import os
import runpy
import signal
import sys
import time
import uuid
from pathlib import Path

TIMEOUT = 200


def _enter(function, args, folder, log, environment):
    os.setsid()
    os.chdir(folder)
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("w") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    sys.exit(function(*args))


class Process:
    """Runs `function(*args)` in `folder`, as the leader of a process group."""

    def __init__(self, folder, function, *args, **environment):
        self.log = Path(folder, f".{uuid.uuid4().hex}.log")
        context = multiprocessing.get_context("forkserver")
        self.process = context.Process(target=_enter, args=(function, args, folder, self.log, environment))
        self.process.start()

    @property
    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert self.process.is_alive() and time.monotonic() < deadline, self.output
            time.sleep(0.0005)
        return self

    def send(self, number):
        os.killpg(self.process.pid, number)
        return self

    def ends_with(self, status=0):
        self.process.join(TIMEOUT)
        self.process.kill()
        assert self.process.exitcode == status, self.output
        return self.output


def run_script(path):
    runpy.run_path(path, run_name="__main__")


def script(folder, source, **environment):
    """Run Python source as a user's script."""
    path = Path(folder, "script.py")
    path.write_text(source)
    return Process(folder, run_script, str(path), **environment)
