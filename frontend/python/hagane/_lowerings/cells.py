"""One step of an LSTM or a GRU, which on a GPU PyTorch has fused kernels for. The workspaces are those kernels'."""

from collections.abc import Sequence

from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Value

Results = Sequence[Value | None]


def parts(x: Value, count: int, bias: Value | None = None) -> list[Value]:
    x = x.widen() if bias is None else x.widen() + bias.widen()
    width = x.shape[1] // count
    return [x.slice(1, width * part, width) for part in range(count)]


def sum_of_rows(x: Value, is_wanted: bool) -> Value | None:
    return x.reduce("sum", 0) if is_wanted else None


@lowers(aten._thnn_fused_lstm_cell.default)
def lstm_cell(
    call: Call, from_input: Value, from_state: Value, cell: Value, input_bias: Value | None, state_bias: Value | None
) -> Results:
    pairs = zip(parts(from_input, 4, input_bias), parts(from_state, 4, state_bias), strict=True)
    gates = [(a + b).emit(op) for (a, b), op in zip(pairs, ("sigmoid", "sigmoid", "tanh", "sigmoid"), strict=True)]
    admit, keep, news, show = gates
    cell = keep * cell.widen() + admit * news
    return show * cell.emit("tanh"), cell, call.builder.concat(gates, 1)


@lowers(aten._thnn_fused_lstm_cell_backward_impl.default)
def lstm_cell_backward(
    call: Call, at_state: Value | None, at_cell: Value | None, old: Value, new: Value, gates: Value, has_bias: bool
) -> Results:
    admit, keep, news, show = parts(gates, 4)
    at_state, at_cell = (show.full_like(0) if g is None else g.widen() for g in (at_state, at_cell))
    squashed = new.widen().emit("tanh")
    total = at_state * show * (1 - squashed * squashed) + at_cell
    at_gates = [
        total * news * (1 - admit) * admit,
        total * old.widen() * (1 - keep) * keep,
        total * admit * (1 - news * news),
        at_state * squashed * (1 - show) * show,
    ]
    joined = call.builder.concat(at_gates, 1).to(gates.dtype)
    return joined, total * keep, sum_of_rows(joined, has_bias)


@lowers(aten._thnn_fused_gru_cell.default)
def gru_cell(
    call: Call, from_input: Value, from_state: Value, state: Value, input_bias: Value | None, state_bias: Value | None
) -> Results:
    given, recalled, state = parts(from_input, 3, input_bias), parts(from_state, 3, state_bias), state.widen()
    reset, keep = ((given[part] + recalled[part]).emit("sigmoid") for part in range(2))
    news = (given[2] + reset * recalled[2]).emit("tanh")
    return news + keep * (state - news), call.builder.concat([reset, keep, news, state, recalled[2]], 1)


@lowers(aten._thnn_fused_gru_cell_backward.default)
def gru_cell_backward(call: Call, g: Value, workspace: Value, has_bias: bool) -> Results:
    reset, keep, news, state, recalled = parts(workspace, 5)
    g = g.widen()
    at_news = g * (1 - keep) * (1 - news * news)
    shared = [at_news * recalled * (1 - reset) * reset, g * (state - news) * (1 - keep) * keep]
    sides = [call.builder.concat([*shared, last], 1).to(workspace.dtype) for last in (at_news, at_news * reset)]
    return *sides, g * keep, *(sum_of_rows(side, has_bias) for side in sides)
