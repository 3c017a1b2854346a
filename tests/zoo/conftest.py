import shlex

import pytest

from sb3_fqf.cli import main
from tests.processes import Process


@pytest.fixture
def start(tmp_path):
    return lambda command, **environment: Process(tmp_path, main, shlex.split(command), **environment)


@pytest.fixture
def run(start):
    return lambda command, status=0, **environment: start(command, **environment).ends_with(status)
