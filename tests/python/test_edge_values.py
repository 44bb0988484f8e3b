"""Pointwise ops and reductions on the extreme values of every dtype, held against eager PyTorch element by element."""

import contextlib
import math

import pytest
import torch
from tests.python.beside_eager import compiled

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
S = torch.special


def edge_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True] * 8)
    if not dtype.is_floating_point:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        return torch.tensor([0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 64, 100, low, low + 1, high, high - 1]).to(dtype)
    info = torch.finfo(dtype)
    sizes = [0, info.tiny / 4, 1e-3, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 7.7, 30.1, 257.3, info.max, math.inf]
    return torch.tensor([*sizes, *(-float(size) for size in sizes), math.nan, math.nan], dtype=dtype)


def named(names, *arguments, space=torch):
    ops = {name: getattr(space, name) for name in names.split()}
    return {name: lambda *x, op=op: op(*x, *arguments) for name, op in ops.items()}


def spelled(*expressions):
    return {text: eval(f"lambda x, y=None: {text}", {"torch": torch, "inf": math.inf}) for text in expressions}


def divisor(y):
    """With none of the values that stop an integer division."""
    return y if y.is_floating_point() else torch.where((y == 0) | (y == -1), 3, y)


# These must give eager's bits, but for the sign and payload of a NaN.
EXACT_UNARY = named("neg abs floor ceil trunc round frac sign signbit reciprocal square isnan isinf isposinf")
EXACT_UNARY |= named("isneginf isfinite logical_not bitwise_not nan_to_num deg2rad rad2deg angle frexp relu")
EXACT_UNARY |= spelled(
    *(
        "x + 0.1",
        "x - 257",
        "0.1 - x",
        "x * 0.1",
        "x * 3",
        "x / 0.3",
        "x / 3",
        "3 / x",
        "x // 0.3",
        "x // -3",
        "x % 0.3",
    ),
    *("x % -3", "x.fmod(0.3)", "x.div(0.3, rounding_mode='trunc')", "x + True", "x * torch.tensor(0.1).double()"),
    *(
        "x == 0.3",
        "x < 0.3",
        "x >= 257",
        "x == -1",
        "x > -1",
        "x < 1e10",
        "x != 2**40",
        "x & 5",
        "x * 1 << 3",
        "x * 1 >> 1",
    ),
    *("x ** 0", "x ** 1", "x ** 2", "x ** 3", "x ** -1", "x.clamp(0.3, 2.7)", "x.clamp(3, 1)", "x.clamp(min=0)"),
    *("x.clamp(max=0)", "x.clamp(min=inf - inf)", "x.masked_fill(x > 1, 0.3)", "torch.where(x > 1, x, 0.3)"),
    *("x.round(decimals=1)", "x.round(decimals=-1)", "x.nan_to_num(1, 2, 3)", "x.bool()", "x.half()", "x.bfloat16()"),
    *("x.float()", "x.double()", "x.long()", "x.int()"),
)
EXACT_BINARY = named("add sub mul true_divide eq ne lt le gt ge logical_and logical_or logical_xor bitwise_and")
EXACT_BINARY |= named("bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift copysign nextafter heaviside")
EXACT_BINARY |= spelled(
    "(x // 2).gcd(y // 2)", "(x | 1).lcm(y | 1)", "(x // 2).lcm(y // 2)"
)  # eager traps on the lowest integer
EXACT_BINARY |= {
    name: lambda x, y, op=op: op(x, divisor(y))
    for name, op in (named("floor_divide remainder fmod") | spelled("x.div(y, rounding_mode='trunc')")).items()
}
# These may differ from eager in the last places, and in the sign of a zero.
CLOSE_UNARY = named("sqrt rsqrt exp exp2 expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh")
CLOSE_UNARY |= named("acosh atanh erf erfc erfinv lgamma digamma sigmoid logit sinc i0")
CLOSE_UNARY |= named("entr erfcx log_ndtr ndtr ndtri i0e i1 i1e spherical_bessel_j0", space=S)
CLOSE_UNARY |= spelled("x ** 0.5", "x ** -0.5", "x ** -2", "x ** 1.7", "2 ** x", "0.3 ** x", "x.logit(0.1)")
CLOSE_UNARY |= spelled("x.polygamma(1)", "x.polygamma(2)", "x.polygamma(3)")
CLOSE_BINARY = named("maximum minimum fmax fmin pow atan2 hypot xlogy logaddexp logaddexp2 ldexp")
CLOSE_BINARY |= spelled(
    "x.add(y, alpha=2)", "x.sub(y, alpha=2)", "x.clamp(y, y * 2)", "x.lerp(y, 0.25)", "x.ldexp(y.int())"
)
CLOSE_BINARY |= spelled("x.addcmul(x, y, value=2)", "torch.special.xlog1py(x, y)")
ALONG_ROWS = named("sum prod mean amax amin argmax argmin max min any all nansum logsumexp var std count_nonzero", 1)
ALONG_ROWS |= named("cumsum cumprod cummax cummin logcumsumexp median nanmedian", 1)
ALONG_ROWS |= spelled("x.sort(dim=1, stable=True)", "x.sort(dim=1, stable=True, descending=True)", "x.topk(2)[0]")
ALONG_ROWS |= spelled("x.norm(dim=1)", "x.norm(inf, 1)", "x.norm(0, 1)", "x.norm(-1, 1)", "x.kthvalue(2)[0]")
ALONG_ROWS |= spelled("torch.searchsorted(x, x.flip(1))", "torch.isin(x, x[::40])", "x.sum(1, dtype=torch.bool)")


# Near their zeros the error of these is absolute, here or in eager.
CANCELLING = {"logaddexp2", "logsumexp", "logcumsumexp", "digamma", "x.polygamma(2)"}
# Eager rounds these at every step, or cuts a series short, so the compiled result is the more accurate one.
COARSE_IN_EAGER = {
    torch.float64: {"x.polygamma(1)"},
    torch.float16: {"floor_divide", "prod"},
    torch.bfloat16: {"prod"},
}
# Where a step within these overflows, which of NaN and infinity comes out is an accident of the algorithm.
OVERFLOWING = {"x % 0.3", "x.fmod(0.3)", "remainder", "fmod", "x.add(y, alpha=2)", "x.sub(y, alpha=2)", "var", "std"}
OVERFLOWING |= {"x.polygamma(2)", "x.polygamma(3)"}


def mismatches(name, got, want, exact):
    if not want.is_floating_point():
        return got != want
    if exact:
        return ((got != want) | (got.signbit() != want.signbit())) & ~(got.isnan() & want.isnan())
    info = torch.finfo(want.dtype)
    tolerance = info.eps * (2 if want.itemsize == 2 else 64)
    floor = tolerance if name in CANCELLING else info.tiny
    return ~torch.isclose(got.double(), want.double(), rtol=tolerance, atol=floor, equal_nan=True)


def is_extreme(x):
    """For each element, or each row of a matrix."""
    found = (x.double().abs() > 1e30) | ((x != 0) & (x.double().abs() < 1e-30))
    return found.reshape(len(x), -1).any(1)


def faults(ops, inputs, exact):
    """All the ops that eager accepts go into one graph."""
    wanted = {}
    for name in sorted(ops.keys() - COARSE_IN_EAGER.get(inputs[0].dtype, set())):
        with contextlib.suppress(RuntimeError, TypeError):
            wanted[name] = ops[name](*inputs)
    chosen = [ops[name] for name in wanted]
    extreme = torch.stack([is_extreme(x) for x in inputs]).any(0)
    for name, results in zip(wanted, compiled(lambda *x: [op(*x) for op in chosen])(*inputs), strict=True):
        for got, want in zip(*((x if isinstance(x, tuple) else (x,)) for x in (results, wanted[name])), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            wrong = mismatches(name, got, want, exact)
            for place in (wrong & ~extreme if name in OVERFLOWING else wrong).nonzero().tolist()[:1]:
                yield f"{name} of {[x[place[0]].tolist() for x in inputs]} is {got[*place]}, not {want[*place]}"


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
@pytest.mark.parametrize("exact", [True, False], ids=["exact", "close"])
def test_pointwise_ops_match_eager(dtype, exact):
    values = edge_values(dtype)
    x, y = values.repeat_interleave(len(values)), values.repeat(len(values))
    # Eager treats whole vectors and the rest differently, so all lengths are multiples of 64.
    assert not list(faults(EXACT_UNARY if exact else CLOSE_UNARY, [values.repeat(4)], exact))
    assert not list(faults(EXACT_BINARY if exact else CLOSE_BINARY, [x, y], exact))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_reductions_scans_and_sorts_match_eager(dtype):
    pairs = torch.cartesian_prod(edge_values(dtype), edge_values(dtype))
    assert not list(faults(ALONG_ROWS, [torch.cat([pairs, pairs[:, :1].flip(0)], 1)], exact=False))
