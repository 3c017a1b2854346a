import multiprocessing
import os
import tempfile

import pytest
import torch as th

from tests.loopback_hub import LoopbackHub

# The networks are tiny, and pytest-xdist uses the other cores.
th.set_num_threads(1)
# The Hub's client reads these when it is imported, so they are set before any test can reach the real Hub.
HUB, HUB_HOME = LoopbackHub(), tempfile.TemporaryDirectory()
os.environ.update(
    HF_ENDPOINT=HUB.url,
    HF_HOME=HUB_HOME.name,
    HF_TOKEN=HUB.token,
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_ETAG_TIMEOUT="60",  # a huge inherited one overflows in the HTTP client
    NO_PROXY=",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])),
    MPLBACKEND="agg",
    SDL_VIDEODRIVER="dummy",
    SDL_AUDIODRIVER="dummy",
    OMP_NUM_THREADS="1",
)
os.environ.pop("TRUST_REMOTE_CODE", None)
# Tests start many real processes, which would each spend seconds on these.
multiprocessing.set_forkserver_preload(["sb3_fqf.fqf", "rl_zoo3.train", "torch._dynamo"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not th.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_unconfigure():
    HUB.server_close()
    HUB_HOME.cleanup()


@pytest.fixture
def hub():
    HUB.repos.clear()
    return HUB
