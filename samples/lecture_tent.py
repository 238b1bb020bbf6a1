"""Telgarsky's tent map: each layer doubles the pieces, and one hidden layer cannot keep up."""

from pathlib import Path

import numpy as np

import reluc
from reluc.plots import figure
from reluc.report import aligned

OUT = Path(__file__).parent / "out"
DEPTHS = range(1, 11)
RIVAL_DEPTH = 5


def tent(depth):
    """g(x) = 2 relu(x) - 4 relu(x - 1/2), composed with itself: two neurons a layer."""
    hinges, slopes = [0, -0.5], np.array([[2, -4]])
    inner = [(np.ones((2, 1)) @ slopes, hinges)] * (depth - 1)
    return reluc.from_layers([(np.ones((2, 1)), hinges), *inner, (slopes, [0])], (0, 1))


pieces = [reluc.approximate(tent(depth), tol=1e-9).pieces for depth in DEPTHS]
rows = [(str(m), str(2 * m), str(n)) for m, n in zip(DEPTHS, pieces, strict=True)]
print(aligned([("depth", "neurons", "pieces"), *rows]))

# One hidden layer of k neurons has at most k + 1 pieces, so the optimal fit bounds them all.
deep = tent(RIVAL_DEPTH)
widths = range(1, 2**RIVAL_DEPTH + 4)
floors = [reluc.approximate(deep, pieces=k + 1).lower_bound for k in widths]
enough = next(k for k, floor in zip(widths, floors, strict=True) if floor < 0.49)
print(
    f"\none hidden layer needs {enough} neurons to beat a constant on the {deep.neurons}-neuron map"
)

OUT.mkdir(exist_ok=True)
with figure(OUT / "lecture_tent.png", columns=3) as (shapes, growth, rivalry):
    x = np.linspace(0, 1, 257)
    for depth in (1, 2, 4):
        shapes.plot(x, tent(depth)(x), linewidth=3 / depth, label=f"depth {depth}")
    shapes.set(title="The tent map, composed", xlabel="x", ylim=(-0.05, 1.3))
    shapes.legend(ncols=3, loc="upper center")
    growth.semilogy(DEPTHS, pieces, "o-", label="two neurons a layer")
    growth.semilogy(DEPTHS, 2 * np.array(DEPTHS) + 1, "--", label="the same neurons in one layer")
    growth.set(title="Pieces against depth", xlabel="depth", ylabel="pieces")
    growth.legend()
    rivalry.plot(widths, floors, ".-", color="C1", label="the best one hidden layer")
    rivalry.plot(deep.neurons, 0, "o", color="C0", label=f"depth {RIVAL_DEPTH}")
    rivalry.set(
        title=f"Fitting the depth-{RIVAL_DEPTH} map", xlabel="neurons", ylabel="largest error"
    )
    rivalry.legend()
