import pytest
import torch as th

# The networks are tiny, and pytest-xdist uses the other cores.
th.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not th.cuda.is_available():
        pytest.skip("needs a CUDA device")
