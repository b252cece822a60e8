"""The DARTS network for small images, with its auxiliary head and drop-path."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trp_lightning.spaces.networks.layers import FactorizedReduce, classifier, relu_conv_bn

NODES = range(2, 6)  # nodes 0 and 1 are the cell's inputs; the others are concatenated into its output
type Pairs = Sequence[tuple[str, int]]  # a cell: two (op, input) pairs for each node


def depthwise_unit(width: int, kernel: int, stride: int, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(width, width, kernel, stride, padding, dilation, groups=width, bias=False),
        nn.Conv2d(width, width, 1, bias=False),
        nn.BatchNorm2d(width),
    )


def separable(width: int, kernel: int, stride: int) -> nn.Sequential:
    return depthwise_unit(width, kernel, stride) + depthwise_unit(width, kernel, 1)


OPS: dict[str, Callable[[int, int], nn.Module]] = {
    "max_pool_3x3": lambda width, stride: nn.MaxPool2d(3, stride, 1),
    "avg_pool_3x3": lambda width, stride: nn.AvgPool2d(3, stride, 1, count_include_pad=False),
    "skip_connect": lambda width, stride: nn.Identity() if stride == 1 else FactorizedReduce(width, width),
    "sep_conv_3x3": lambda width, stride: separable(width, 3, stride),
    "sep_conv_5x5": lambda width, stride: separable(width, 5, stride),
    "dil_conv_3x3": lambda width, stride: depthwise_unit(width, 3, stride, dilation=2),
    "dil_conv_5x5": lambda width, stride: depthwise_unit(width, 5, stride, dilation=2),
}


class CellShape(NamedTuple):
    in_widths: tuple[int, int]  # of the cell before last and of the previous cell
    width: int  # of each node
    reduces: bool
    follows_reduction: bool


def cell_shapes(width: int, depth: int) -> Iterator[CellShape]:
    in_widths, reduced = (3 * width, 3 * width), False
    for position in range(depth):
        reduces = position in (depth // 3, 2 * depth // 3)
        width *= 2 if reduces else 1
        yield CellShape(in_widths, width, reduces, reduced)
        in_widths, reduced = (in_widths[1], len(NODES) * width), reduces


class DARTSCell(nn.Module):
    def __init__(self, pairs: Pairs, shape: CellShape) -> None:
        super().__init__()
        (older, newer), width = shape.in_widths, shape.width
        self.older = (
            FactorizedReduce(older, width) if shape.follows_reduction else relu_conv_bn(older, width, 1)
        )
        self.newer = relu_conv_bn(newer, width, 1)
        self.sources = [source for _, source in pairs]
        self.ops = nn.ModuleList(
            OPS[op](width, 2 if shape.reduces and source < 2 else 1) for op, source in pairs
        )

    def forward(self, older: Tensor, newer: Tensor, keep: Tensor | None = None) -> Tensor:
        """With ``keep``, each sample keeps each edge with that probability. Identities are always kept."""
        nodes, edges = [self.older(older), self.newer(newer)], []
        for source, op in zip(self.sources, self.ops, strict=True):
            x = op(nodes[source])
            if keep is not None and not isinstance(op, nn.Identity):
                x = x * ((torch.rand(len(x), 1, 1, 1, device=x.device) < keep) / keep).to(x.dtype)
            edges.append(x)
            if len(edges) % 2 == 0:
                nodes.append(edges[-2] + edges[-1])
        return torch.cat(nodes[2:], dim=1)


def auxiliary_head(width: int, num_classes: int) -> nn.Sequential:
    return nn.Sequential(
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(8),  # changes nothing for 32 x 32 images, and lets other sizes through
        nn.AvgPool2d(5, 3),
        nn.Conv2d(width, 128, 1, bias=False),
        nn.BatchNorm2d(128),
        nn.ReLU(),
        nn.Conv2d(128, 768, 2, bias=False),
        nn.BatchNorm2d(768),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(768, num_classes),
    )


class DARTSNetwork(nn.Module):
    def __init__(
        self,
        normal: Pairs,
        reduce: Pairs,
        num_classes: int,
        in_channels: int,
        width: int,
        depth: int,
        auxiliary: bool,
    ) -> None:
        super().__init__()
        shapes = list(cell_shapes(width, depth))
        out_width = len(NODES) * shapes[-1].width
        self.stem = nn.Sequential(
            nn.Conv2d(in_channels, 3 * width, 3, padding=1, bias=False), nn.BatchNorm2d(3 * width)
        )
        self.blocks = nn.ModuleList(DARTSCell(reduce if shape.reduces else normal, shape) for shape in shapes)
        self.head = classifier(out_width, num_classes)
        self.auxiliary = auxiliary_head(out_width, num_classes) if auxiliary else None

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self._features(x, None)[0])

    def training_logits(self, x: Tensor, keep: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The logits of the head and of the auxiliary head, if there is one, under drop-path.

        ``keep`` is one minus the drop-path rate. It is a tensor so that a new rate needs no new compilation.
        """
        last, tapped = self._features(x, keep)
        return self.head(last), None if self.auxiliary is None else self.auxiliary(tapped)

    def _features(self, x: Tensor, keep: Tensor | None) -> tuple[Tensor, Tensor]:
        """The outputs of the last cell and of the second reduction."""
        older = newer = tapped = self.stem(x)
        for position, cell in enumerate(self.blocks):
            older, newer = newer, cell(older, newer, keep)
            if position == 2 * len(self.blocks) // 3:
                tapped = newer
        return newer, tapped
