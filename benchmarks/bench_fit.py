"""The fitter beside the paper's Algorithm 1 and pwlf, and its growth with size."""

import math
import sys
import tempfile
from pathlib import Path

from harness import Row, duration, process, seconds

# isort: split
import numpy as np
import pwlf
from scipy.special import ndtr

import reluc

# Each with its derivative's inverse, which gives a piece's error in closed form.
CONVEX = {
    "exp(x)": (math.exp, math.log),
    "x^3": (lambda x: x**3, lambda slope: math.sqrt(slope / 3)),
}
AGAINST_PWLF = {
    "exp(x)": (np.exp, (0, 1)),
    "x^3": (lambda x: x**3, (0, 1)),
    "gelu": (lambda x: x * ndtr(x), (-5, 5)),
    "tanh": (np.tanh, (-5, 5)),
    "sin(x)": (np.sin, (0, 2 * math.pi)),
}
NOISY_ROWS = (
    "x = np.linspace(0, 9, {}); y = np.sin(x) + np.random.default_rng(0).normal(0, 0.01, len(x))"
)
# What is fitted: code to set up, the call, the size, and the seconds allowed at that size.
SCALING = {
    "exp, {:,} pieces": ("", "'exp(x)', (0, 1), pieces={}", 10**5, 2),
    "GELU, {:,} pieces": ("", "'gelu', pieces={}", 4096, 2),
    "smooth table, {:,} rows": (
        "x = np.linspace(0, 1, {}); y = x * x",
        "(x, y), pieces=16",
        10**6,
        1,
    ),
    "noisy table, {:,} rows": (NOISY_ROWS, "(x, y), pieces=16", 10**6, 1),
}


def algorithm_1(f, inverse_slope, pieces, step=1e-5):
    """Liu and Liang's, on [0, 1], in plain Python. Returns the largest error of a piece."""

    def error(p, q):
        slope = (f(q) - f(p)) / (q - p)
        c = inverse_slope(slope)
        return (f(p) + slope * (c - p) - f(c)) / 2

    knots, gap = [i / pieces for i in range(pieces + 1)], math.inf
    while True:
        for i in range(1, pieces):
            left, right = knots[i - 1], knots[i + 1]
            direction = math.copysign(1, error(knots[i], right) - error(left, knots[i]))
            while direction * (error(knots[i], right) - error(left, knots[i])) > 0:
                knots[i] += direction * step
        errors = list(map(error, knots, knots[1:]))
        last, gap = gap, max(errors) - min(errors)
        if gap >= last:
            return max(errors)


def against_the_paper(formula):
    # So many repeats that both are watched for about as long.
    ours = seconds(lambda: reluc.approximate(formula, (0, 1), pieces=10), repeats=200)
    theirs = seconds(lambda: algorithm_1(*CONVEX[formula], 10))
    return Row(
        f"fit {formula}, 10 pieces, with proof",
        f"{duration(ours)} ({theirs / ours:.0f}× faster)",
        f"Algorithm 1 in plain Python: {duration(theirs)}",
        "≥ 25×",
        theirs >= 25 * ours,
    )


def against_pwlf(formula):
    """The row, and how many times faster reluc is."""
    f, domain = AGAINST_PWLF[formula]
    x, dense = np.linspace(*domain, 1000), np.linspace(*domain, 100_001)
    model = pwlf.PiecewiseLinFit(x, f(x), seed=0)
    theirs = seconds(lambda: model.fitfast(16), repeats=1)
    their_error = np.abs(model.predict(dense) - f(dense)).max()
    error = reluc.approximate(formula, domain, pieces=16).error
    ours = seconds(lambda: reluc.approximate(formula, domain, pieces=16), repeats=20)
    row = Row(
        f"fit {formula}, 16 pieces, with proof",
        f"{duration(ours)}, error {error:.2e}",
        f"pwlf fitfast: {duration(theirs)}, error {their_error:.2e}",
        "lower error",
        bool(error < their_error),
    )
    return row, theirs / ours


def measured_alone(setup, arguments):
    """The seconds of one warm call, and the peak memory of its process."""
    with tempfile.TemporaryDirectory() as folder:
        code = (
            f"import time, numpy as np, reluc\n{setup}\n"
            "reluc.approximate('tanh', pieces=3)\n"
            f"start = time.perf_counter(); reluc.approximate({arguments})\n"
            "print(time.perf_counter() - start, file=open('seconds', 'w'), flush=True)"
        )
        _, megabytes = process([sys.executable, "-c", code], cwd=folder)
        return float(Path(folder, "seconds").read_text()), megabytes


def scaling(case):
    setup, arguments, size, allowed = SCALING[case]
    for times in (1, 10):
        count = times * size
        elapsed, megabytes = measured_alone(setup.format(count), arguments.format(count))
        yield Row(
            "fit " + case.format(count),
            f"{duration(elapsed)}, {megabytes:.0f} MB",
            goal=f"≤ {times * allowed} s",
            met=elapsed <= times * allowed,
        )


def refusal():
    def refused():
        try:
            reluc.approximate("gelu", tol=1e-13)
        except reluc.RelucError:
            return
        raise AssertionError("two million pieces were not refused")

    elapsed = seconds(refused, repeats=3)
    return Row("refuse GELU within 1e-13", duration(elapsed), goal="≤ 1 s", met=elapsed <= 1)


def rows():
    yield from map(against_the_paper, CONVEX)
    compared, speedups = zip(*map(against_pwlf, AGAINST_PWLF), strict=True)
    yield from compared
    mean = math.prod(speedups) ** (1 / len(speedups))
    yield Row("those five, geometric mean", f"{mean:.0f}× faster", "pwlf", "≥ 200×", mean >= 200)
    for case in SCALING:
        yield from scaling(case)
    yield refusal()
