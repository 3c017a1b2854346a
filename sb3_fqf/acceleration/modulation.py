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
    with th.autocast("cpu", enabled=False):
        return _ModulatedLinear.apply(
            features, cosines, *embedding, *layer, rectified, shares, dtype, th.is_grad_enabled()
        )


class _ModulatedLinear(th.autograd.Function):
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
        rectified: bool,
        shares: th.Tensor | None,
        dtype: th.dtype,
        has_backward: bool,
    ) -> th.Tensor:
        shape, ctx.n_features = cosines.shape[:2], features.shape[1]
        ctx.is_large = weight.numel() >= _FEWEST_SPARSE_WEIGHTS
        ctx.live = live = _live_columns(features) if rectified and ctx.is_large else None
        psi, weight = _take(features, 1, live).to(dtype).unsqueeze(1), _take(weight, 1, live).to(dtype)
        cosines = cosines.flatten(0, 1).to(dtype)
        basis = basis.clone()
        basis[:, 0] += basis_bias  # cos 0 is 1, so the product adds the bias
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
        terms = d_modulated * phi
        d_psi = terms.sum(dim=1) if shares is None else (shares.to(phi.dtype).unsqueeze(1) @ terms).squeeze(1)
        d_phi = th.ops.aten.threshold_backward(d_modulated.mul_(psi), phi, 0, grad_input=d_modulated).flatten(0, 1)
        d_basis = _put((cosines.T @ d_phi).T, 0, live, n_features)
        return _put(d_psi, 1, live, n_features), None, d_basis, d_basis[:, 0].clone(), d_weight, d_bias, *[None] * 4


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
