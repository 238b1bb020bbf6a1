"""Table 1 of Liu and Liang: the least error of n pieces, beside Theorem 2's bounds."""

import numpy as np

import reluc

FUNCTIONS = {"exp(x)": (0, 1), "x^2": (-1, 1), "x^3": (0, 1)}

print(f"{'f':8}{'n':>3}{'mean error':>12}{'upper':>10}{'lower':>10}{'gap':>10}")
for formula, (low, high) in FUNCTIONS.items():
    for n in (2, 3, 5, 10):
        fit = reluc.approximate(formula, (low, high), pieces=n)
        lower, upper = ((high - low) ** 2 * bound / (16 * n**2) for bound in fit.curvature)
        mean, gap = fit.piece_errors.mean(), np.ptp(fit.piece_errors)
        print(f"{formula:8}{n:3}{mean:12.5f}{upper:10.5f}{lower:10.5f}{gap:10.1e}")
