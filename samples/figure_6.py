"""Figure 6 of Liu and Liang: each optimal fit, with an error curve whose peaks are all equal."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import reluc

FUNCTIONS = {"exp(x)": (np.exp, 0, 1), "x^2": (np.square, -1, 1), "x^3": (lambda x: x**3, 0, 1)}

figure, grid = plt.subplots(2, 3, figsize=(12, 6), sharex="col", layout="constrained")
for (formula, (f, low, high)), (above, below) in zip(FUNCTIONS.items(), grid.T, strict=True):
    fit = reluc.approximate(formula, (low, high), pieces=5)
    x = np.union1d(np.linspace(low, high, 1000), fit.knots)
    above.plot(x, f(x), label=formula)
    above.plot(fit.knots, fit.values, ".--", label=f"{fit.pieces} pieces")
    above.legend()
    below.plot(x, f(x) - fit(x))
    below.hlines([-fit.error, fit.error], low, high, colors="grey", linestyles=":")
    below.set(xlabel="x", ylabel="f - fit")

output = Path(__file__).parent / "out" / "figure_6.png"
output.parent.mkdir(exist_ok=True)
figure.savefig(output)
print(f"wrote {output}")
