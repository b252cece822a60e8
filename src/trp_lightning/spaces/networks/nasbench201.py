"""The NAS-Bench-201 network."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from trp_lightning.spaces.networks.layers import Cell, Zero, classifier, relu_conv_bn

OPS: dict[str, Callable[[int], nn.Module]] = {
    "none": Zero,
    "skip_connect": lambda width: nn.Identity(),
    "nor_conv_1x1": lambda width: relu_conv_bn(width, width, 1),
    "nor_conv_3x3": lambda width: relu_conv_bn(width, width, 3),
    "avg_pool_3x3": lambda width: nn.AvgPool2d(3, 1, 1, count_include_pad=False),
}


class Reduction(nn.Module):
    """The residual block between stages: half the resolution, twice the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            relu_conv_bn(width, 2 * width, 3, 2), relu_conv_bn(2 * width, 2 * width, 3)
        )
        self.shortcut = nn.Sequential(
            nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(width, 2 * width, 1, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


class NASBench201Network(nn.Module):
    def __init__(
        self, ops: Sequence[str], num_classes: int = 10, in_channels: int = 3, width: int = 16, depth: int = 5
    ) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(in_channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        )
        self.blocks = nn.Sequential()
        for stage in range(3):
            if stage:
                self.blocks.append(Reduction(width))
                width *= 2
            self.blocks.extend(Cell([OPS[op](width) for op in ops]) for _ in range(depth))
        self.head = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), classifier(width, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(x)))
