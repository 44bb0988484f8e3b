"""The twin of model.cpp in PyTorch, in the two forms that PyTorch can run."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

DIFFUSIVITY = 0.1
LEARNING_RATE = 5e-3
WIDTH = 32
INNER_POINTS = 1024
EDGE_POINTS = 64

Field = Callable[[Tensor], Tensor]


def make_network() -> nn.Sequential:
    hidden = [layer for size in (2, WIDTH, WIDTH) for layer in (nn.Linear(size, WIDTH), nn.Tanh())]
    return nn.Sequential(*hidden, nn.Linear(WIDTH, 1))


def edge_loss(network: Field) -> Tensor:
    along = torch.rand(EDGE_POINTS)
    zero = torch.zeros_like(along)
    points = torch.stack([torch.cat([along, zero, zero + 1]), torch.cat([zero, along, along])], 1)
    known = torch.sin(math.pi * points[:, :1]) * torch.exp(-DIFFUSIVITY * math.pi**2 * points[:, 1:])
    return nn.functional.mse_loss(network(points), known)


def eager_step(network: nn.Module) -> Callable[[], Tensor]:
    """As it is usually written. `torch.compile` cannot differentiate it a second time."""
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)

    def step() -> Tensor:
        optimizer.zero_grad()
        points = torch.rand(INNER_POINTS, 2, requires_grad=True)
        (first,) = torch.autograd.grad(network(points).sum(), points, create_graph=True)
        (second,) = torch.autograd.grad(first[:, 0].sum(), points, create_graph=True)
        loss = (first[:, 1] - DIFFUSIVITY * second[:, 0]).square().mean() + edge_loss(network)
        torch.autograd.backward(loss, inputs=list(network.parameters()))
        optimizer.step()
        return loss.detach()

    return step


def functional_step(network: nn.Module) -> Callable[[], Tensor]:
    """With `torch.func` and Adam written out, which `torch.compile` takes as one graph."""
    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    moments = {name: (torch.zeros_like(weight), torch.zeros_like(weight)) for name, weight in weights.items()}
    steps = torch.zeros(())

    def loss_of(weights: dict[str, Tensor]) -> Tensor:
        def field(points: Tensor) -> Tensor:
            return torch.as_tensor(torch.func.functional_call(network, weights, points))

        def slope(points: Tensor) -> tuple[Tensor, Tensor]:
            first = torch.func.grad(lambda at: field(at).sum())(points)
            return first[:, 0].sum(), first

        second, first = torch.func.grad(slope, has_aux=True)(torch.rand(INNER_POINTS, 2))
        residual: Tensor = first[:, 1] - DIFFUSIVITY * second[:, 0]
        return residual.square().mean() + edge_loss(field)

    def step() -> Tensor:
        gradients, loss = torch.func.grad_and_value(loss_of)(weights)
        steps.add_(1)
        for name, (mean, square) in moments.items():
            mean.lerp_(gradients[name], 0.1)
            square.lerp_(gradients[name].square(), 0.001)
            weights[name].sub_(LEARNING_RATE * mean / (1 - 0.9**steps) / ((square / (1 - 0.999**steps)).sqrt() + 1e-8))
        return torch.as_tensor(loss)

    return step
