"""linear(ψ ⊙ φ(τ)), where nearly all of the time goes, arranged for a CPU."""

import math
from typing import Any

import torch as th
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from sb3_fqf.acceleration.precision import working_dtype

# Below this many fractions in a batch, PyTorch's own operations are as fast.
_FEWEST_ROWS = 256
# Below this many weights, finding zeros costs more than skipping them saves.
_FEWEST_SPARSE_WEIGHTS = 100_000
# oneDNN compiles code for each shape, so widths that depend on the data are rounded up to this.
_WIDTH_STEP = 64
# Gathering each state's own weights makes a product this much dearer, within the limits of `_gathering_pays`.
_GATHERING_COST = 2.5
_FEWEST_GATHERED_WEIGHTS = 1_000_000
_FEWEST_GATHERED_FRACTIONS = 32
# A state for each thread. More states' weights would not stay in the cache.
_STATES_AT_ONCE = 2


def pays(taus: th.Tensor) -> bool:
    """Whether to use :func:`modulated_linear`. A GPU or a traced graph needs shapes that do not depend on the data."""
    return taus.is_cpu and not th.compiler.is_compiling() and taus.numel() >= _FEWEST_ROWS


def modulated_linear(
    features: th.Tensor,
    cosines: th.Tensor,
    embedding: tuple[th.Tensor, th.Tensor],
    layer: tuple[th.Tensor, th.Tensor],
    rectified: bool,
    shares: th.Tensor | None = None,
) -> th.Tensor:
    """``layer(features ⊙ relu(embedding(cosines)))``, with few temporaries and no work on zeros.

    :param features: ψ, ``(batch, n_features)``
    :param cosines: cos kπτ from k = 0, ``(batch, n, n_cosines)``
    :param embedding: the weight and bias of φ
    :param layer: the weight and bias of the layer that follows
    :param rectified: whether ψ comes out of a ReLU, so that its zeros need no gradient
    :param shares: how much of each fraction's gradient reaches ψ, ``(batch, n)``; by default all
    :return: ``(batch, n, width)``
    """
    dtype = working_dtype(layer[0])
    arguments = features, cosines, *embedding, *layer, shares, th.is_grad_enabled()
    with th.autocast("cpu", enabled=False):
        if rectified and dtype == th.float32 and _gathering_pays(features, cosines.shape[1], layer[0]):
            return _ByState.apply(*arguments)
        return _ByBatch.apply(*arguments, rectified, dtype)


def _gathering_pays(features: th.Tensor, n_fractions: int, weight: th.Tensor) -> bool:
    """Whether each state has far fewer live features than its batch, as it does after some training."""
    return (
        weight.numel() >= _FEWEST_GATHERED_WEIGHTS
        and n_fractions >= _FEWEST_GATHERED_FRACTIONS
        and th.get_num_threads() <= _STATES_AT_ONCE
        and th.backends.cpu.get_cpu_capability() == "AVX2"  # with AVX-512 the whole product is quicker
        and bool(_GATHERING_COST * features.count_nonzero() < len(features) * features.any(dim=0).sum())
    )


class _ByBatch(th.autograd.Function):
    """Leaves out the features that are zero throughout the batch, and the units that no gradient reaches."""

    @staticmethod
    def forward(
        ctx: Any,
        features: th.Tensor,
        cosines: th.Tensor,
        basis: th.Tensor,
        basis_bias: th.Tensor,
        weight: th.Tensor,
        bias: th.Tensor,
        shares: th.Tensor | None,
        has_backward: bool,
        rectified: bool,
        dtype: th.dtype,
    ) -> th.Tensor:
        shape, ctx.n_features = cosines.shape[:2], features.shape[1]
        ctx.is_large = weight.numel() >= _FEWEST_SPARSE_WEIGHTS
        ctx.live = live = _live_columns(features) if rectified and ctx.is_large else None
        psi, weight = _take(features, 1, live).to(dtype).unsqueeze(1), _take(weight, 1, live).to(dtype)
        cosines, basis = cosines.flatten(0, 1).to(dtype), _with_bias(basis, basis_bias)
        phi = _linear(cosines, _take(basis, 0, live).to(dtype)).relu_().unflatten(0, shape)
        modulated = (phi * psi if has_backward else phi.mul_(psi)).flatten(0, 1)
        ctx.save_for_backward(psi, cosines, weight, phi, modulated, shares)
        return _linear(modulated, weight, bias.to(dtype)).unflatten(0, shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: th.Tensor) -> tuple[th.Tensor | None, ...]:
        psi, cosines, weight, phi, modulated, shares = ctx.saved_tensors
        gradient, live, n_features = gradient.flatten(0, 1), ctx.live, ctx.n_features
        d_bias, n_units = gradient.sum(dim=0), len(weight)
        units = _live_columns(gradient) if ctx.is_large else None
        transposed, weight = _take(gradient.T.contiguous(), 0, units), _take(weight, 0, units)
        d_weight = _put(_put(transposed @ modulated, 0, units, n_units), 1, live, n_features)

        d_modulated = _linear(gradient if units is None else transposed.T.contiguous(), weight.T).view_as(phi)
        d_psi, d_phi = _factor_gradients(d_modulated, psi, phi, shares)
        d_basis = _put((cosines.T @ d_phi.flatten(0, 1)).T, 0, live, n_features)
        return _put(d_psi, 1, live, n_features), None, d_basis, d_basis[:, 0].clone(), d_weight, d_bias, *[None] * 4


class _ByState(th.autograd.Function):
    """Multiplies each state by the weights of its own live features."""

    @staticmethod
    def forward(
        ctx: Any,
        features: th.Tensor,
        cosines: th.Tensor,
        basis: th.Tensor,
        basis_bias: th.Tensor,
        weight: th.Tensor,
        bias: th.Tensor,
        shares: th.Tensor | None,
        has_backward: bool,
    ) -> th.Tensor:
        live_first, n_live = (features == 0).argsort(dim=1, stable=True), features.count_nonzero(dim=1).tolist()
        basis = _with_bias(basis, basis_bias)
        weight = weight.T.contiguous()  # rows are far quicker to gather than columns
        output, ctx.parts = features.new_empty(*cosines.shape[:2], len(bias)), []
        for start in range(0, len(features), _STATES_AT_ONCE):
            states = slice(start, start + _STATES_AT_ONCE)
            live = live_first[states, : max(n_live[states])]
            psi = features[states].gather(1, live).unsqueeze(1)
            phi = (cosines[states] @ F.embedding(live, basis).mT).relu_()
            th.bmm(phi * psi, F.embedding(live, weight), out=output[states])
            if has_backward:
                ctx.parts.append((states, live, psi, phi))
        ctx.save_for_backward(features, cosines, basis, weight, shares)
        return output.add_(bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: th.Tensor) -> tuple[th.Tensor | None, ...]:
        features, cosines, basis, weight, shares = ctx.saved_tensors
        d_features, d_basis, d_weight = th.zeros_like(features), th.zeros_like(basis), th.zeros_like(weight)
        for states, live, psi, phi in ctx.parts:
            d_modulated = gradient[states] @ F.embedding(live, weight).mT
            d_weight.index_add_(0, live.flatten(), ((phi * psi).mT @ gradient[states]).flatten(0, 1))
            d_psi, d_phi = _factor_gradients(d_modulated, psi, phi, None if shares is None else shares[states])
            d_features[states].scatter_(1, live, d_psi)
            d_basis.index_add_(0, live.flatten(), (d_phi.mT @ cosines[states]).flatten(0, 1))
        d_weight, d_bias = d_weight.T.contiguous(), gradient.sum(dim=(0, 1))
        return d_features, None, d_basis, d_basis[:, 0].clone(), d_weight, d_bias, None, None


def _with_bias(basis: th.Tensor, bias: th.Tensor) -> th.Tensor:
    """cos 0 is 1, so a product with these weights adds the bias."""
    basis = basis.clone()
    basis[:, 0] += bias
    return basis


def _factor_gradients(
    d_modulated: th.Tensor, psi: th.Tensor, phi: th.Tensor, shares: th.Tensor | None
) -> tuple[th.Tensor, th.Tensor]:
    """From the gradient of ψ ⊙ φ, which it overwrites, to those of ψ and of φ before its ReLU."""
    terms = d_modulated * phi
    d_psi = terms.sum(dim=1) if shares is None else (shares.to(phi.dtype).unsqueeze(1) @ terms).squeeze(1)
    return d_psi, th.ops.aten.threshold_backward(d_modulated.mul_(psi), phi, 0, grad_input=d_modulated)


def _linear(rows: th.Tensor, weight: th.Tensor, bias: th.Tensor | None = None) -> th.Tensor:
    if rows.dtype != th.float32:
        return F.linear(rows, weight, bias)
    # PyTorch gives a batch of 1×1 convolutions to oneDNN, which on AMD processors is twice as fast as its BLAS.
    images = rows.reshape(math.gcd(len(rows), 16), -1, 1, rows.shape[1]).permute(0, 3, 1, 2)
    return F.conv2d(images, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(rows), -1)


def _live_columns(rows: th.Tensor) -> th.Tensor | None:
    """Indices that include each column that is not all zero, or ``None`` if few could be left out."""
    is_dead = rows.abs().amax(dim=0) == 0
    width = _WIDTH_STEP * max(math.ceil(int((~is_dead).sum()) / _WIDTH_STEP), 1)
    return is_dead.argsort(stable=True)[:width] if width < 0.85 * len(is_dead) else None


def _take(tensor: th.Tensor, dim: int, indices: th.Tensor | None) -> th.Tensor:
    return tensor if indices is None else tensor.index_select(dim, indices)


def _put(part: th.Tensor, dim: int, indices: th.Tensor | None, size: int) -> th.Tensor:
    """The inverse of :func:`_take`, with zeros elsewhere."""
    if indices is None:
        return part
    if dim == 0:
        return part.new_zeros(size, part.shape[1]).index_copy_(0, indices, part)
    part = part.float() if part.dtype == th.bfloat16 else part  # or `scatter_` would cast the whole there and back
    return part.new_zeros(len(part), size).scatter_(1, indices.expand_as(part), part)
