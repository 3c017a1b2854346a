"""A pytest plugin that puts FQF in QRDQN's place before sb3-contrib's tests are collected."""

import inspect

import sb3_contrib
import torch as th

from sb3_fqf import FQF

sb3_contrib.QRDQN = FQF
th.set_num_threads(1)


def pytest_collection_modifyitems(items):
    def concerns_qrdqn(item):
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else None
        if parameters is None:
            return "QRDQN" in inspect.getsource(item.function)
        return any(value is FQF for value in parameters)

    items[:] = filter(concerns_qrdqn, items)
