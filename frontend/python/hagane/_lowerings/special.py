"""Special functions that are no ops of the Graph. They work in float64, from series whose terms have closed forms."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from hagane._nodes import aten
from hagane._registry import Call, lowers
from hagane._value import Unsupported, Value, pointwise, where

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
MAX_POLYGAMMA_ORDER = 12


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x.full_like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def precise(call: Call, x: Value) -> Value:
    return call.cast(x).to(torch.float64)


def modified_bessel(order: int, scaled: bool, call: Call, x: Value) -> Value:
    """Of the first kind: the power series up to 20, and from there the asymptotic one. `scaled` divides by e^|x|."""
    x = precise(call, x)
    size = abs(x)
    near = horner(x * x / 4, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)])
    terms = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, 24):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    far = horner(1 / size, terms) / size.sqrt()
    if order == 1:
        near, far = near * x / 2, pointwise("copysign", far, x)
    if scaled:
        return where(size < 20, near * (-size).exp(), far)
    return where(size < 20, near, far * size.exp())


lowers(aten.i0, aten.special_modified_bessel_i0)(partial(modified_bessel, 0, False))
lowers(aten.special_i1, aten.special_modified_bessel_i1)(partial(modified_bessel, 1, False))
lowers(aten.special_i0e)(partial(modified_bessel, 0, True))
lowers(aten.special_i1e)(partial(modified_bessel, 1, True))


@lowers(aten.special_spherical_bessel_j0)
def spherical_bessel_j0(call: Call, x: Value) -> Value:
    x = call.wide(x)
    return where(x.isinf(), 0, where(x.eq(0), 1, x.emit("sin") / x))


@lowers(aten.special_entr)
def entr(call: Call, x: Value) -> Value:
    x = call.wide(x)
    return where(x < 0, -math.inf, where(x.eq(0), 0, -x * x.log()))


def scaled_erfc(x: Value) -> Value:
    terms = [1 / math.sqrt(math.pi)]
    for k in range(1, 14):
        terms.append(terms[-1] * (0.5 - k))
    return where(x < 10, (x * x).exp() * x.emit("erfc"), horner(1 / (x * x), terms) / x)


@lowers(aten.special_erfcx)
def erfcx(call: Call, x: Value) -> Value:
    return scaled_erfc(precise(call, x))


@lowers(aten.special_log_ndtr)
def log_ndtr(call: Call, x: Value) -> Value:
    t = precise(call, x) * math.sqrt(0.5)
    return where(t < 0, (scaled_erfc(-t) / 2).log() - t * t, (t.emit("erfc") / -2).emit("log1p"))


@lowers(aten.special_ndtri)
def ndtri(call: Call, p: Value) -> Value:
    """In the tails, where 2p - 1 has lost its digits, Newton's method solves erfc(t) / 2 = p in logarithms."""
    p = precise(call, p)
    tail = p.minimum(1 - p)
    depth = -tail.log()
    t = (depth - (depth * (4 * math.pi)).log() / 2).sqrt()
    for _ in range(4):
        scaled = scaled_erfc(t)
        t = t + ((scaled / 2).log() - t * t + depth) * scaled * (math.sqrt(math.pi) / 2)
    far = pointwise("copysign", where(tail.eq(0), math.inf, t), p - 0.5)
    return where(tail < 0.01, far, (p * 2 - 1).emit("erfinv")) * math.sqrt(2)


def hurwitz_zeta(s: int, q: Value) -> Value:
    """For positive q: the first terms of the sum, and the Euler-Maclaurin formula for the rest."""

    def power(base: Value) -> Value:
        return math.prod([base] * (s - 1), start=base)

    direct = 10 + s
    step = 1 / (q + direct)
    corrections = [b * math.perm(s + 2 * k, 2 * k + 1) / math.factorial(2 * k + 2) for k, b in enumerate(BERNOULLI)]
    rest = math.prod([step] * (s - 2), start=step) / (s - 1) + power(step) * (
        horner(step * step, corrections) * step + 0.5
    )
    return sum((power(1 / (q + k)) for k in reversed(range(direct))), rest)


def cotangent_derivative(order: int) -> list[float]:
    """Of cot(pi x), as a polynomial in cot(pi x)."""
    polynomial = [0.0, 1.0]
    for _ in range(order):
        slope = [-math.pi * k * coefficient for k, coefficient in enumerate(polynomial)][1:]
        polynomial = [a + b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return polynomial


@lowers(aten.polygamma)
def polygamma(call: Call, order: int, x: Value) -> Value:
    if not 0 <= order <= MAX_POLYGAMMA_ORDER:
        raise Unsupported(f"its order must lie between 0 and {MAX_POLYGAMMA_ORDER}")
    if order == 0:
        return call.cast(x).emit("digamma")
    wide, x = call.wide(x), precise(call, x)
    sign = (-1) ** (order + 1)
    reflected = x < 0.5 if order == 1 else x <= 0
    positive = hurwitz_zeta(order + 1, where(reflected, 1 - x, x)) * float(sign * math.factorial(order))
    if order == 1:  # Eager does not reduce the angle, so at most poles it is large but finite.
        sine = (wide * math.pi).emit("sin").to(torch.float64)
        return where(reflected, math.pi**2 / (sine * sine) - positive, positive)
    cotangent = 1 / ((x - x.emit("round")) * math.pi).emit("tan")
    negative = positive * -sign - horner(cotangent, cotangent_derivative(order)) * math.pi
    return where(reflected, where(x.eq(x.emit("floor")), sign * math.inf, negative), positive)


@lowers(aten.mvlgamma)
def mvlgamma(call: Call, x: Value, p: int) -> Value:
    if p < 1 or x.dtype == torch.bool:
        raise Unsupported("it needs numbers and a positive dimension")
    terms = call.cast(x).unsqueeze(-1) - call.cast(call.builder.iota([p], 0)) / 2
    return terms.emit("lgamma").reduce("sum", -1) + p * (p - 1) * math.log(math.pi) / 4
