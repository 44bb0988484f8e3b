#!/usr/bin/env python3
"""Fits the polynomials of the inlined math functions and prints codegen/lower/math_coefficients.h.

Each is a weighted least-squares fit, reweighted until it is close to minimax (Lawson's method). The weight turns
the polynomial's error into the relative error of the function that uses it.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp  # type: ignore[import-untyped]

mp.mp.dps = 100
NODES = 240
REWEIGHTINGS = 25

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    name: str
    formula: str
    terms: int
    is_float32: bool
    interval: tuple[float, float]
    target: Function
    weight: Function


def expm1_fit(name: str, terms: int, is_float32: bool) -> Fit:
    return Fit(
        name,
        "expm1(r) = r + r^2 P(r)",
        terms,
        is_float32,
        (-0.3467, 0.3467),
        target=lambda r: (mp.expm1(r) - r) / r**2,
        weight=lambda r: r**2 / abs(mp.expm1(r)),
    )


def log_fit(name: str, terms: int, is_float32: bool) -> Fit:
    return Fit(
        name,
        "log((1 + s) / (1 - s)) = 2 s + s z P(z), with z = s^2",
        terms,
        is_float32,
        (0, 0.02944),
        target=lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        weight=lambda z: z / 2,
    )


def erf_fit(name: str, terms: int, is_float32: bool) -> Fit:
    # The floor keeps the fit close where erf is all but 1, so that it gets there.
    limit, floor = (4, 2e-7) if is_float32 else (6, 4e-16)
    return Fit(
        name,
        "log(1 - erf(a)) = a P(a) - a",
        terms,
        is_float32,
        (0, limit),
        target=lambda a: mp.log(mp.erfc(a)) / a + 1,
        weight=lambda a: a * max(mp.erfc(a), floor) / mp.erf(a),
    )


FITS = [
    expm1_fit("kExpm1Float32", 5, True),
    expm1_fit("kExpm1Float64", 10, False),
    log_fit("kLogFloat32", 3, True),
    log_fit("kLogFloat64", 7, False),
    erf_fit("kErfFloat32", 9, True),
    erf_fit("kErfFloat64", 24, False),
    Fit(
        "kSine",
        "sin(r) = r (1 + z P(z)), with z = r^2",
        4,
        False,
        (0, 2.468),
        target=lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        weight=lambda z: z / mp.sinc(mp.sqrt(z)),
    ),
]


class Samples:
    """A fit's target and weight at the Chebyshev nodes of its interval."""

    def __init__(self, fit: Fit) -> None:
        low, high = fit.interval
        nodes = [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * NODES))) / 2 for i in range(NODES)]
        self.terms = fit.terms
        self.nodes = nodes
        self.targets = [fit.target(x) for x in nodes]
        self.weights = [fit.weight(x) for x in nodes]
        self.powers = [[x**k for x in nodes] for k in range(2 * fit.terms)]

    def residuals(self, coefficients: list[mp.mpf]) -> list[mp.mpf]:
        highest_first = [0, *reversed(coefficients)]
        return [y - mp.polyval(highest_first, x) for x, y in zip(self.nodes, self.targets, strict=True)]

    def errors(self, coefficients: list[mp.mpf]) -> list[mp.mpf]:
        return [abs(r) * w for r, w in zip(self.residuals(coefficients), self.weights, strict=True)]

    def complete(self, fixed: list[mp.mpf], emphasis: list[mp.mpf]) -> list[mp.mpf]:
        """The least-squares polynomial whose lowest coefficients are `fixed`."""
        scales = [e * w * w for e, w in zip(emphasis, self.weights, strict=True)]
        scaled_residuals = [s * r for s, r in zip(scales, self.residuals(fixed), strict=True)]
        moments = [mp.fdot(scales, power) for power in self.powers]
        free = range(len(fixed), self.terms)
        normal = mp.matrix([[moments[i + j] for j in free] for i in free])
        return [*fixed, *mp.lu_solve(normal, [mp.fdot(scaled_residuals, self.powers[i]) for i in free])]


def round_to_dtype(value: mp.mpf, is_float32: bool) -> mp.mpf:
    return mp.mpf(struct.unpack("f", struct.pack("f", float(value)))[0] if is_float32 else float(value))


def solve(fit: Fit) -> tuple[list[float], float]:
    """The coefficients, lowest first, and the largest relative error."""
    samples = Samples(fit)
    emphasis = [mp.mpf(1)] * NODES
    for _ in range(REWEIGHTINGS):
        errors = samples.errors(samples.complete([], emphasis))
        worst = max(errors)
        emphasis = [e * error / worst for e, error in zip(emphasis, errors, strict=True)]
    # Rounding one coefficient at a time lets the later ones make up for it.
    rounded: list[mp.mpf] = []
    for term in range(fit.terms):
        rounded.append(round_to_dtype(samples.complete(rounded, emphasis)[term], fit.is_float32))
    return [float(c) for c in rounded], float(max(samples.errors(rounded)))


def main() -> None:
    print("// Written by tools/fit_polynomials.py. Coefficients are listed from the constant term up.")
    print("#pragma once\n\n#include <array>\n\nnamespace hagane::codegen {\n")
    for fit in FITS:
        coefficients, error = solve(fit)
        print(f"/// {fit.formula}, on {list(fit.interval)}. Relative error {error:.1e}.")
        print(f"inline constexpr std::array {fit.name} = {{")
        for coefficient in coefficients:
            print(f"    {coefficient:.{8 if fit.is_float32 else 16}e},")
        print("};\n")
    print("}  // namespace hagane::codegen")


if __name__ == "__main__":
    main()
