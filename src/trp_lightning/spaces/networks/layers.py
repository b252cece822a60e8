"""Layers that several spaces share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CELL_EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))  # of a four-node cell, in string order


def relu_conv_bn(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
    )


def classifier(channels: int, num_classes: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, num_classes))


def pixels(input_shape: Sequence[int], halvings: int) -> int:
    """Height times width after some strides of 2."""
    return math.prod(math.ceil(side / 2**halvings) for side in input_shape[1:])


class Zero(nn.Module):
    """The ``none`` operation: zeros in the shape that a convolution would give."""

    def __init__(self, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.out_channels, self.stride = out_channels, stride

    def forward(self, x: Tensor) -> Tensor:
        return (x[:, :1, :: self.stride, :: self.stride] * 0).expand(-1, self.out_channels, -1, -1)


class FactorizedReduce(nn.Module):
    """A skip connection that changes shape: two 1x1 convolutions, the second shifted by one pixel."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 2) -> None:
        super().__init__()
        self.first = nn.Conv2d(in_channels, out_channels // 2, 1, stride, bias=False)
        self.second = nn.Conv2d(in_channels, out_channels - out_channels // 2, 1, stride, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(x)
        shifted = F.pad(x[:, :, 1:, 1:], (0, 1, 0, 1))
        return self.norm(torch.cat([self.first(x), self.second(shifted)], dim=1))


class Cell(nn.Module):
    """Four nodes, each the sum of its incoming edges. ``ops`` follow ``CELL_EDGES``."""

    def __init__(self, ops: Sequence[nn.Module]) -> None:
        super().__init__()
        self.ops = nn.ModuleList(ops)

    def forward(self, x: Tensor) -> Tensor:
        nodes = {0: x}
        for (source, target), op in zip(CELL_EDGES, self.ops, strict=True):
            output = op(nodes[source])
            nodes[target] = nodes[target] + output if target in nodes else output
        return nodes[3]
