"""The TransNAS-Bench-101 backbones, with the classification head."""

from collections.abc import Iterator, Sequence

from torch import Tensor, nn

from trp_lightning.spaces.networks.layers import (
    CELL_EDGES,
    Cell,
    FactorizedReduce,
    Zero,
    classifier,
    relu_conv_bn,
)


def block_shapes(modules: Sequence[int], width: int) -> Iterator[tuple[int, int, int]]:
    """Input width, output width and stride of each block. Digit 2 widens, 3 halves, 4 does both."""
    for digit in modules:
        out_width = 2 * width if digit in (2, 4) else width
        yield width, out_width, 2 if digit in (3, 4) else 1
        yield out_width, out_width, 1
        width = out_width


class BasicBlock(nn.Module):
    def __init__(self, in_width: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(relu_conv_bn(in_width, width, 3, stride), relu_conv_bn(width, width, 3))
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1 or in_width != width:
            # The benchmark's networks were trained with this eps and momentum.
            norm = nn.BatchNorm2d(width, eps=1, momentum=1)
            self.shortcut = nn.Sequential(nn.Conv2d(in_width, width, 1, stride, bias=False), norm)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


def micro_cell(ops: Sequence[str], in_width: int, width: int, stride: int) -> Cell:
    """Only the edges that leave the input node change the shape."""

    def edge(op: str, in_width: int, stride: int) -> nn.Module:
        if op == "none":
            return Zero(width, stride)
        if op == "skip_connect":
            return (
                nn.Identity()
                if (in_width, stride) == (width, 1)
                else FactorizedReduce(in_width, width, stride)
            )
        return relu_conv_bn(in_width, width, 3 if op == "nor_conv_3x3" else 1, stride)

    pairs = zip(CELL_EDGES, ops, strict=True)
    return Cell([edge(op, width, 1) if source else edge(op, in_width, stride) for (source, _), op in pairs])


class TransNASNetwork(nn.Module):
    """A stack of basic blocks or, given ``ops``, of micro cells."""

    def __init__(
        self,
        modules: Sequence[int],
        ops: Sequence[str] | None = None,
        num_classes: int = 10,
        in_channels: int = 3,
        width: int = 64,
    ) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(in_channels, width // 2, 3, 2, 1, bias=False),
            nn.BatchNorm2d(width // 2),
            relu_conv_bn(width // 2, width, 3, 2),
        )
        shapes = list(block_shapes(modules, width))
        self.blocks = nn.Sequential(
            *(micro_cell(ops, *shape) if ops else BasicBlock(*shape) for shape in shapes)
        )
        self.head = classifier(shapes[-1][1], num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(x)))
