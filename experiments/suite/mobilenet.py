"""The networks of Accel-NASBench, as a user would write them: EfficientNet-B0's stages, narrowed."""

from torch import Tensor, nn

INPUT_SHAPE = (3, 32, 32)
WIDTHS = (4, 6, 10, 20, 28, 48, 80)  # a quarter of EfficientNet-B0's
STRIDES = (1, 2, 2, 2, 1, 2, 1)
STEM, HEAD = 8, 160


def _convolution(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int, kernel: int, se: bool) -> None:
        super().__init__()
        inner, squeezed = inputs * expansion, max(1, inputs // 4)
        expand = [_convolution(inputs, inner), nn.ReLU()] if expansion > 1 else []
        self.spatial = nn.Sequential(*expand, _convolution(inner, inner, kernel, stride, inner), nn.ReLU())
        self.excite = (
            nn.Sequential(nn.Conv2d(inner, squeezed, 1), nn.ReLU(), nn.Conv2d(squeezed, inner, 1))
            if se
            else None
        )
        self.project = _convolution(inner, outputs)
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.spatial(x)
        if self.excite is not None:
            hidden = hidden * self.excite(hidden.mean((2, 3), keepdim=True)).sigmoid()
        return self.project(hidden) + x if self.residual else self.project(hidden)


def build(choices: dict) -> nn.Module:
    layers, inputs = [_convolution(3, STEM, 3), nn.ReLU()], STEM
    for stage, (width, stride) in enumerate(zip(WIDTHS, STRIDES, strict=True)):
        expansion, kernel, depth, se = (choices[f"block{stage}_{key}"] for key in ("e", "k", "l", "se"))
        for layer in range(depth):
            layers.append(InvertedResidual(inputs, width, 1 if layer else stride, expansion, kernel, se))
            inputs = width
    head = [_convolution(inputs, HEAD), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(HEAD, 10)]
    return nn.Sequential(*layers, *head)
