"""Exporting a trained policy to ONNX. It needs the ``onnx`` extra."""

import copy
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_fqf import checks
from sb3_fqf.base import DistributionalDQN
from sb3_fqf.risk import RiskMeasure
from sb3_fqf.saving import FORMAT_VERSION, atomic_write

OUTPUTS = ("action", "values", "probs")
_LOGIT_RANGE, _TABLE_SIZE = 16, 32_769


def export_onnx(
    model: DistributionalDQN, path: str | Path, *, channels_last: bool = False, normalize: bool = True
) -> None:
    """Write the greedy policy as one ONNX file, for batches of any size.

    The input is ``obs``, or ``obs.<key>`` for each key of a ``Dict``, with the observation space's shape and type. The
    outputs are ``action``, ``(batch,)``, and ``values`` and ``probs`` as ``predict_distribution`` gives them.

    :param channels_last: take images as ``(height, width, channels)``, as most environments give them
    :param normalize: if the model has a ``VecNormalize``, include it, so that the input is the raw observation
    """
    with checks.needs_extra("onnx"):
        import onnxscript  # noqa: F401  (PyTorch's exporter needs it)
    policy = _ExportedPolicy(model, channels_last, model.get_vec_normalize_env() if normalize else None).eval()
    examples = tuple(each.example for each in policy.inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about the exporter's own internals
        program = th.onnx.export(
            policy,
            (examples,),
            input_names=["obs"] if policy.keys is None else [f"obs.{key}" for key in policy.keys],
            output_names=OUTPUTS,
            dynamic_shapes=(tuple({0: "batch"} for _ in examples),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with local paths
    program.model.metadata_props["sb3_fqf_format_version"] = str(FORMAT_VERSION)
    with atomic_write(path, ".onnx") as file:
        file.write(program.model_proto.SerializeToString())


class _Input(nn.Module):
    """From one input of the graph to what ``predict`` would hand the network."""

    def __init__(self, space: spaces.Space, channels_last: bool, normalizer: VecNormalize | None, rms: Any) -> None:
        super().__init__()
        self.transposes = channels_last and is_image_space(space, normalized_image=True)
        self.example = th.tensor(np.stack([copy.deepcopy(space).sample()] * 2))
        if self.transposes:
            self.example = self.example.permute(0, 2, 3, 1).contiguous()
        self.clip = None
        if normalizer is not None and rms is not None:
            if rms.mean.shape != space.shape:
                raise ValueError(
                    f"VecNormalize has statistics of shape {rms.mean.shape}, but the model sees {space.shape}: another "
                    "wrapper lies between them. Pass `normalize=False`, and give the graph what that wrapper returns."
                )
            self.mean, self.std = th.tensor(rms.mean), th.tensor(np.sqrt(rms.var + normalizer.epsilon))
            self.clip = float(normalizer.clip_obs)

    def forward(self, obs: th.Tensor) -> th.Tensor:
        if self.transposes:
            obs = obs.permute(0, 3, 1, 2)
        if self.clip is not None:
            obs = ((obs.double() - self.mean) / self.std).float().clamp(-self.clip, self.clip)
        return obs


class _ExportedPolicy(nn.Module):
    def __init__(self, model: DistributionalDQN, channels_last: bool, normalizer: VecNormalize | None) -> None:
        super().__init__()
        self.network = copy.deepcopy(model.quantile_net).cpu()
        if model.risk is not None:
            levels = th.linspace(-_LOGIT_RANGE, _LOGIT_RANGE, _TABLE_SIZE, dtype=th.float64).sigmoid()
            self.network.risk = _TabulatedRisk(model.risk.eta, model.risk.inverse(levels).float())
        space = model.observation_space
        rms: Any = normalizer.obs_rms if normalizer and normalizer.norm_obs else None
        self.keys = list(space) if isinstance(space, spaces.Dict) else None
        if isinstance(space, spaces.Dict):
            parts = [(part, rms and rms.get(key)) for key, part in space.items()]
        else:
            parts = [(space, rms)]
        self.inputs: Any = nn.ModuleList(_Input(part, channels_last, normalizer, rms) for part, rms in parts)

    def forward(self, inputs: tuple[th.Tensor, ...]) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        parts = [prepare(obs) for prepare, obs in zip(self.inputs, inputs, strict=True)]
        atoms = self.network.atoms(parts[0] if self.keys is None else dict(zip(self.keys, parts, strict=True)))
        values, order = atoms.values.sort(dim=-1)
        action = self.network.best_actions(atoms) + int(self.network.action_space.start)
        return action, values, atoms.probs.gather(-1, order)


@dataclass(frozen=True)
class _TabulatedRisk(RiskMeasure):
    """β⁻¹ from a table that is even in the logit of the level: ONNX has neither Φ⁻¹ nor a binary search."""

    table: th.Tensor

    def inverse(self, levels: th.Tensor) -> th.Tensor:
        logits = (levels.log() - (1 - levels).log()).clamp(-_LOGIT_RANGE, _LOGIT_RANGE)
        places = (logits + _LOGIT_RANGE) * ((_TABLE_SIZE - 1) / (2 * _LOGIT_RANGE))
        below = places.floor().clamp(max=_TABLE_SIZE - 2)
        low, high = self.table[below.long()], self.table[below.long() + 1]
        return low + (places - below) * (high - low)
