"""Error against neurons for a trained network: after reluc, after pruning, and retrained small.

Every error is the proved largest distance from the trained network.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np

import reluc
from reluc.plots import figure
from reluc.report import aligned

OUT = Path(__file__).parent / "out"
DOMAIN = (-3, 3)
X = np.linspace(*DOMAIN, 256)[None]
BUDGETS = (8, 12, 16, 24, 32, 48, 64)
STEPS = 2000


def fresh(sizes, random):
    """Weights and biases as PyTorch draws them."""
    return [
        [random.uniform(-1, 1, shape) / np.sqrt(fan) for shape in ((size, fan), size)]
        for fan, size in pairwise(sizes)
    ]


def gradients(layers, y):
    """Of the mean squared error at X, for each weight and bias in order."""
    values = [X]
    for weight, bias in layers:
        sums = weight @ values[-1] + bias[:, None]
        values.append(np.maximum(sums, 0))
    back, found = 2 * (sums - y) / X.size, []
    for (weight, _), below in zip(layers[::-1], values[-2::-1], strict=True):
        found[:0] = [back @ below.T, back.sum(axis=1)]
        back = (weight.T @ back) * (below > 0)
    return found


def trained(layers, y):
    """A copy of the layers after Adam, with a rate that falls to zero."""
    layers = [[part.copy() for part in layer] for layer in layers]
    parts = [part for layer in layers for part in layer]
    means, squares = ([np.zeros_like(part) for part in parts] for _ in range(2))
    for step in range(1, STEPS + 1):
        rate = 0.01 * (1 - step / STEPS) * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        for part, mean, square, slope in zip(
            parts, means, squares, gradients(layers, y), strict=True
        ):
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope**2 - square)
            part -= rate * mean / (np.sqrt(square) + 1e-8)
    return layers


def magnitude_pruned(layers, width):
    """Keep each layer's neurons whose incoming and outgoing weights are largest."""
    layers = [list(layer) for layer in layers]
    for this, after in pairwise(layers):
        sizes = np.linalg.norm(np.column_stack(this), axis=1) * np.linalg.norm(after[0], axis=0)
        kept = np.argsort(sizes)[-width:]
        this[:], after[0] = (this[0][kept], this[1][kept]), after[0][:, kept]
    return layers


def main():
    random = np.random.default_rng(0)
    layers = trained(fresh((1, 64, 64, 1), random), np.sin(3 * X) * np.exp(-(X**2) / 4))
    original = reluc.from_layers(layers, DOMAIN)
    y = original(X)

    def distance(small):
        return reluc.verify(reluc.from_layers(small), against=original).error

    methods = {
        "reluc": lambda n: reluc.compress(original, neurons=n).error,
        "magnitude pruning": lambda n: distance(magnitude_pruned(layers, n // 2)),
        "pruned, then tuned": lambda n: distance(trained(magnitude_pruned(layers, n // 2), y)),
        "retrained small": lambda n: distance(trained(fresh((1, n // 2, n // 2, 1), random), y)),
    }
    errors = {name: [method(n) for n in BUDGETS] for name, method in methods.items()}

    table = [["neurons", *errors]]
    for budget, *row in zip(BUDGETS, *errors.values(), strict=True):
        table.append([str(budget), *(f"{error:.2e}" for error in row)])
    print(aligned(table))
    OUT.mkdir(exist_ok=True)
    with figure(OUT / "compression.png") as axes:
        for name, curve in errors.items():
            axes.loglog(BUDGETS, curve, "o-", label=name)
        axes.set(xlabel="neurons", ylabel="largest error", title="A trained 1-64-64-1 network")
        axes.set_xticks(BUDGETS, map(str, BUDGETS))
        axes.minorticks_off()
        axes.legend()


if __name__ == "__main__":
    main()
