"""The multiply-adds of each ATen operation that is a convolution or a product of vectors or matrices."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten


def count_multiply_adds(operation: Any, args: Sequence[Any], kwargs: dict[str, Any], output: Any) -> int:
    """Return the multiply-adds of one call of an ATen ``operation``, given as its overload packet."""
    if operation in _FORMULAS:
        return _FORMULAS[operation](args, output)
    if operation in flop_registry:
        return flop_registry[operation](*args, **kwargs, out_val=output) // 2
    return 0


def _count_product(left: Tensor, right: Tensor) -> int:
    """Of two vectors, a matrix and a vector, two matrices or two batches of them. One may be sparse."""
    column_count = right.shape[-1] if right.dim() > 1 else 1
    if left.layout != torch.strided:
        return left._nnz() * column_count
    if right.layout != torch.strided:
        return left.shape[-2] * right._nnz()
    return left.numel() * column_count


def _count_plain_product(args: Sequence[Any], output: Tensor) -> int:
    return _count_product(args[0], args[1])


def _count_added_product(args: Sequence[Any], output: Tensor) -> int:
    return _count_product(args[1], args[2])


def _count_grouped_product(args: Sequence[Any], output: Tensor) -> int:
    """A two-dimensional operand holds all groups side by side."""
    left, right = args[:2]
    return _count_product(left[0] if left.dim() > right.dim() else left, right)


def _count_outer_product(args: Sequence[Any], output: Tensor) -> int:
    """``outer``, ``kron`` and such an ``einsum`` run as a multiplication that broadcasts both operands."""
    is_outer = all(isinstance(operand, Tensor) and operand.numel() < output.numel() for operand in args)
    return output.numel() if is_outer else 0


def _count_trilinear(args: Sequence[Any], output: Tensor) -> int:
    """``bilinear`` sums a product of three tensors, each of which has new dimensions inserted."""
    shapes = []
    for tensor, new_dimensions in zip(args[:3], args[3:6], strict=True):
        shape = list(tensor.shape)
        for dimension in sorted(new_dimensions):
            shape.insert(dimension, 1)
        shapes.append(shape)
    return math.prod(torch.broadcast_shapes(*shapes))


def _count_distances(args: Sequence[Any], output: Tensor) -> int:
    return output.numel() * args[0].shape[-1]


_FORMULAS: dict[Any, Callable[[Sequence[Any], Tensor], int]] = {
    **dict.fromkeys([aten.dot, aten.vdot, aten.mv, aten.mm, aten.bmm, aten._int_mm], _count_plain_product),
    **dict.fromkeys([aten.addmv, aten.addmm, aten.addbmm, aten.baddbmm], _count_added_product),
    **dict.fromkeys([aten.addmv_, aten.addmm_, aten.addbmm_, aten.baddbmm_], _count_added_product),
    **dict.fromkeys([aten._cdist_forward, aten._euclidean_dist, aten._pdist_forward], _count_distances),
    **dict.fromkeys([aten.addr, aten.addr_], lambda args, output: output.numel()),
    aten._sparse_addmm: _count_added_product,
    aten._grouped_mm: _count_grouped_product,
    aten._trilinear: _count_trilinear,
    aten.mul: _count_outer_product,
    aten.conv_tbc: lambda args, output: output.numel() * math.prod(args[1].shape[:2]),
}
