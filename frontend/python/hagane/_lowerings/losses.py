"""Losses and their backward forms."""

import torch
from torch.fx import Node

from hagane._lowerings.activations import along, like, log_sigmoid
from hagane._lowerings.convolution import fixed
from hagane._nodes import aten
from hagane._registry import Call, decompose, lowers
from hagane._value import Operand, Value, where

NONE, MEAN, SUM = range(3)  # ATen's reductions
LOWEST_LOG = -100  # where binary cross entropy cuts its logarithms off
LEAST_VARIANCE = 1e-12  # and where its gradient stops growing

decompose(
    aten.multi_margin_loss,
    aten.multilabel_margin_loss_forward,
    aten.soft_margin_loss,
    aten.soft_margin_loss_backward,
)


def reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == NONE else losses.reduce("mean" if reduction == MEAN else "sum")


def share(g: Value, x: Value, reduction: int) -> Value:
    """The gradient at each of the losses of `x`, before they were reduced."""
    g = g.widen()
    return g / like(g, x.count) if reduction == MEAN else g


def difference(call: Call, x: Value, target: Value) -> Value:
    return x.to(call.dtype).widen() - target.to(call.dtype).widen()


@lowers(aten.mse_loss.default)
def mse_loss(call: Call, x: Value, target: Value, reduction: int) -> Value:
    error = difference(call, x, target)
    return reduced(error * error, reduction)


@lowers(aten.mse_loss_backward.default)
def mse_loss_backward(call: Call, g: Value, x: Value, target: Value, reduction: int) -> Value:
    return 2 * difference(call, x, target) * share(g.to(call.dtype), x, reduction)


@lowers(aten.smooth_l1_loss.default)
def smooth_l1_loss(call: Call, x: Value, target: Value, reduction: int, beta: Operand) -> Value:
    error = abs(difference(call, x, target))
    knee = like(error, beta)
    return reduced(where(error < knee, 0.5 * error * error / knee, error - 0.5 * knee), reduction)


@lowers(aten.smooth_l1_loss_backward.default)
def smooth_l1_loss_backward(call: Call, g: Value, x: Value, target: Value, reduction: int, beta: Operand) -> Value:
    error = difference(call, x, target)
    knee = like(error, beta)
    return where(error >= knee, 1, where(error <= -knee, -1, error / knee)) * share(g.to(call.dtype), x, reduction)


@lowers(aten.huber_loss.default)
def huber_loss(call: Call, x: Value, target: Value, reduction: int, delta: Operand) -> Value:
    error = abs(difference(call, x, target))
    knee = like(error, delta)
    return reduced(where(error < knee, 0.5 * error * error, knee * (error - 0.5 * knee)), reduction)


@lowers(aten.huber_loss_backward.default)
def huber_loss_backward(call: Call, g: Value, x: Value, target: Value, reduction: int, delta: Operand) -> Value:
    error = difference(call, x, target)
    knee = like(error, delta)
    return error.maximum(-knee).minimum(knee) * share(g.to(call.dtype), x, reduction)


def weighted(losses: Value, weight: Value | None) -> Value:
    return losses if weight is None else losses * weight.to(losses.dtype)


def probability(call: Call, x: Value) -> Value:
    return call.checked(x, (x >= 0) & (x <= 1), "all elements of the input and the target must be between 0 and 1")


@lowers(aten.binary_cross_entropy.default)
def binary_cross_entropy(call: Call, x: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    x, target = (probability(call, given.widen()) for given in (x, target.reshape(x.shape)))
    losses = (target - 1) * (-x).emit("log1p").maximum(LOWEST_LOG) - target * x.emit("log").maximum(LOWEST_LOG)
    return reduced(weighted(losses, weight), reduction)


@lowers(aten.binary_cross_entropy_backward.default)
def binary_cross_entropy_backward(
    call: Call, g: Value, x: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    x, target = x.widen(), target.widen().reshape(x.shape)
    return weighted(share(g, x, reduction) * (x - target) / ((1 - x) * x).maximum(LEAST_VARIANCE), weight)


@lowers(aten.binary_cross_entropy_with_logits.default)
def binary_cross_entropy_with_logits(
    call: Call, x: Value, target: Value, weight: Value | None, positive_weight: Value | None, reduction: int
) -> Value:
    x = x.to(torch.promote_types(x.dtype, target.dtype)).widen()
    target = target.to(x.dtype)
    likelihood = log_sigmoid(x)
    if positive_weight is not None:
        likelihood = likelihood * ((positive_weight.to(x.dtype) - 1) * target + 1)
    return reduced(weighted((1 - target) * x - likelihood, weight), reduction)


def as_rows(scores: Value) -> Value:
    """[classes], [n, classes] or [n, classes, height, width] as [rows, classes]."""
    if scores.rank == 4:
        n, classes, height, width = scores.shape
        return scores.permute([0, 2, 3, 1]).reshape((n * height * width, classes))
    return scores if scores.rank == 2 else scores.unsqueeze(0)


def class_weights(labels: Value, weight: Value | None, ignore_index: int, dtype: torch.dtype) -> Value:
    """The weight of each label, or 0 if it is ignored."""
    counts = labels.ne(ignore_index)
    if weight is None:
        return counts.to(dtype)
    index = where(counts, labels, 0).reshape([labels.count])
    chosen = weight.reshape([weight.count]).emit("gather", index, axes=[0], wrap=False)
    return where(counts, chosen.reshape(labels.shape).to(dtype), 0)


def producer(call: Call, *ops: object) -> Node | None:
    """The node that gives the first argument, if it is one of these ops and in the same Graph."""
    node = call.node.args[0]
    return node if node.target in ops and node in call.segment else None


@lowers(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    call: Call, scores: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int
) -> tuple[Value, Value]:
    op = "nll_loss"
    softmax = producer(call, aten._log_softmax.default)
    if softmax and scores.rank > 1 and scores.axis(softmax.args[1]) == 1:
        op, scores = "cross_entropy", call.segment.value(softmax.args[0]).to(scores.dtype)
    rows = as_rows(scores)
    labels = target.to(torch.int64).reshape(rows.shape[:1])
    losses = rows.emit(op, labels, ignore_index=fixed(call, "ignore_index")).widen()
    weights = class_weights(labels, weight, ignore_index, losses.dtype)
    if weight is not None:
        losses = losses * weights
    if reduction == NONE and scores.rank > 1:
        return losses, call.builder.full((), 0, losses.dtype)
    total, total_weight = losses.reduce("sum"), weights.reduce("sum")
    return total / total_weight if reduction == MEAN else total, total_weight


def label_gradients(
    g: Value, scores: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int, total_weight: Value
) -> tuple[Value, Value]:
    """The labels, and the gradient at the score of each. Both have the shape of `scores`, but with one class."""
    shape = (scores.shape[0], 1, *scores.shape[2:]) if scores.rank > 1 else (1,)
    labels = target.to(torch.int64).reshape(shape)
    g = g.widen().reshape(shape) if reduction == NONE else g.widen()
    if reduction == MEAN:
        g = g / total_weight.widen()
    if weight is not None:
        g = g * class_weights(labels, weight, ignore_index, g.dtype)
    return labels, where(labels.eq(ignore_index), 0, -g).to(scores.dtype)


@lowers(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    call: Call,
    g: Value,
    scores: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignore_index: int,
    total_weight: Value,
) -> Value:
    labels, gradients = label_gradients(g, scores, target, weight, reduction, ignore_index, total_weight)
    return where(call.builder.iota(scores.shape, min(scores.rank - 1, 1)).eq(labels), gradients, 0)


@lowers(aten._log_softmax_backward_data.default)
def log_softmax_backward(call: Call, g: Value, y: Value, dim: int, _dtype: torch.dtype) -> Value:
    loss = producer(call, aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
    if not loss or y.rank < 2 or y.axis(dim) != 1:
        return along("log_softmax_backward", dim, g, y)
    # This is cross entropy. A row of g is zero but at its label, so its sum takes no pass over the row.
    _, totals = label_gradients(*torch.fx.map_arg(loss.args, call.segment.value))
    return g.widen() - y.widen().emit("exp") * totals.widen()
