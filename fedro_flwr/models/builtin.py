"""The built-in models. Each takes the shape of one input and the number of classes."""

from collections.abc import Callable
from copy import deepcopy
from math import prod
from typing import Any

from torch import Tensor, is_tensor, nn
from torch.nn.functional import pad

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.errors import UsageError, whole
from fedro_flwr.settings import Part


class Perceptron(nn.Sequential):
    """An MLP that only this file makes, so that `stacked` knows which layers it can have."""


def mlp(
    input_shape: tuple[int, ...], classes: int, hidden: int = 64, norm: bool | str = True
) -> nn.Module:
    """Two hidden layers, with `norm` normalised per example as the paper's ResNet is.

    The normalisation is what gives a small model the paper's collapse at f̂ < f: noise that gets
    through inflates the weights, and the larger they are, the less a step changes the output.
    """
    whole("model.hidden", hidden, least=1, most=16_384)
    if not isinstance(norm, bool) and norm != "batch":
        raise UsageError(f"model.norm must be true, false or batch, not {norm!r}")
    normalisation = nn.BatchNorm1d if norm == "batch" else nn.LayerNorm
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in (prod(input_shape), hidden):
        layers.append(nn.Linear(inputs, hidden))
        layers += [normalisation(hidden), nn.ReLU()] if norm else [nn.ReLU()]
    return (nn.Sequential if norm == "batch" else Perceptron)(*layers, nn.Linear(hidden, classes))


def linear(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """Logistic regression, or for quantities, linear regression."""
    return Perceptron(nn.Flatten(), nn.Linear(prod(input_shape), classes))


def cnn(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """Three convolutions and a linear layer: 33,834 parameters on CIFAR-10."""
    channels, height, width = _image(input_shape)
    layers: list[nn.Module] = []
    for before, after in ((channels, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(before, after, 3, stride=2, padding=1)
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        layers += [convolution, nn.ReLU(inplace=True)]
    features = 64 * -(-height // 8) * -(-width // 8)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, classes))


def resnet20(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """ResNet-20 with GroupNorm: 269,722 parameters on CIFAR-10."""
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        _normed_convolution(_image(input_shape)[0], 16),
        nn.ReLU(inplace=True),
        *map(Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, classes),
    )


class Residual(nn.Module):
    """A residual block. One that widens halves the image, and pads its shortcut with zeros."""

    clients = 1  # In a grouped network, this many clients' channels lie side by side.

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.extra = after - before
        self.first = _normed_convolution(before, after, stride=2 if self.extra else 1)
        self.second = _normed_convolution(after, after)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x).relu_())
        if self.extra:
            each = x.movedim(1, -1)[:, ::2, ::2].unflatten(-1, (self.clients, -1))
            x = pad(each, (self.extra // 2,) * 2).flatten(-2).movedim(-1, 1)
        return y.add_(x).relu_()


def _normed_convolution(before: int, after: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.GroupNorm(4 if after == 16 else 8, after))


def _image(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 3:
        raise UsageError(f"this model needs (C, H, W) images, not shape {shape}; try model=mlp")
    return shape


MODELS: dict[str, Callable[..., nn.Module]] = {f.__name__: f for f in (mlp, linear, cnn, resnet20)}


def build_model(part: Part, shape: tuple[int, ...], outputs: Callable[[], int]) -> nn.Module:
    """A builder is told the input's shape and the number of classes if it asks for them."""
    model = builder = part.builder("model", MODELS)
    if not isinstance(builder, nn.Module):
        wanted = named_parameters(builder)
        offered: dict[str, Any] = {"input_shape": shape} if "input_shape" in wanted else {}
        offered |= {"classes": outputs()} if "classes" in wanted else {}
        model = builder(**(offered | part.arguments()))
    elif not part.instance:
        model = deepcopy(model)  # The next run must not start from this run's weights.
    if not isinstance(model, nn.Module):
        raise UsageError(f"{part.name} must return a torch module, not {type(model).__name__}")
    if found := [name for name, x in model.state_dict().items() if is_tensor(x) and x.is_complex()]:
        raise UsageError(
            f"{found[0]} of {part.name} is complex, and a rule needs real numbers; keep it as "
            "torch.view_as_real(x), and use torch.view_as_complex in forward"
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UsageError(f"the model of {part.name} has no parameter that can be trained")
    return model
