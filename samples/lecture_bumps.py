"""The lecture's bumps against optimal fits with as many neurons, in one input and in two."""

from pathlib import Path

import numpy as np

import reluc
from reluc.plots import figure
from reluc.report import aligned

OUT = Path(__file__).parent / "out"
CURVE, LINE = "exp(-x)*sin(4*x)", (0, 3)
SURFACE, BOX = "sin(x)*cos(y)", {"x": (-1, 1), "y": (-1, 1)}
BUDGETS = (16, 32, 64, 128)

t = np.linspace(*LINE, 4001)
xy = np.random.default_rng(0).uniform(-1, 1, (20_000, 2))
cases = {
    CURVE: (LINE, t, np.exp(-t) * np.sin(4 * t)),
    SURFACE: (BOX, xy, np.sin(xy[:, :1]) * np.cos(xy[:, 1:])),
}
nets, errors = {}, {}
for formula, (domain, x, exact) in cases.items():
    for topology in ("bumps", "auto"):
        built = [reluc.compile(formula, domain, neurons=n, topology=topology) for n in BUDGETS]
        nets[formula, topology] = built
        errors[formula, topology] = [np.abs(net(x) - exact).mean() for net in built]
rows = [
    (formula, str(n), *(f"{errors[formula, name][k]:.1e}" for name in ("bumps", "auto")))
    for formula in cases
    for k, n in enumerate(BUDGETS)
]
print(aligned([("f", "neurons", "bumps: mean error", "auto: mean error"), *rows]))

OUT.mkdir(exist_ok=True)
with figure(OUT / "lecture_bumps.png", columns=3) as (shapes, *curves):
    shapes.plot(t, cases[CURVE][2], color="0.8", linewidth=5, label=CURVE)
    for topology in ("bumps", "auto"):
        shapes.plot(t, nets[CURVE, topology][1](t), linewidth=1, label=topology)
        for axes, formula in zip(curves, cases, strict=True):
            neurons = [net.neurons for net in nets[formula, topology]]
            axes.semilogy(neurons, errors[formula, topology], "o-", label=topology)
            axes.set(title=formula, xlabel="neurons", ylabel="mean error")
    shapes.set(title=f"At most {BUDGETS[1]} neurons each", xlabel="x")
    for axes in (shapes, *curves):
        axes.legend()
