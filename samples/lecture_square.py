"""x² on [0, 1] by depth against width: neurons grow as log(1/error), or as 1/sqrt(error)."""

from pathlib import Path

import reluc
from reluc.plots import figure
from reluc.report import aligned

OUT = Path(__file__).parent / "out"
PIECES = [2**m for m in range(1, 12)]
TOPOLOGIES = {"shallow": "one hidden layer", "compact": "compact", "sawtooth": "sawtooth"}

fits = [reluc.approximate("x^2", (0, 1), pieces=n) for n in PIECES]
nets = {
    name: [reluc.compile(fit, topology=name, dtype="float64") for fit in fits]
    for name in TOPOLOGIES
}
rows = [
    (str(fit.pieces), f"{fit.error:.2e}", *(str(nets[name][k].neurons) for name in TOPOLOGIES))
    for k, fit in enumerate(fits)
]
print(aligned([("pieces", "error", *TOPOLOGIES), *rows]))

OUT.mkdir(exist_ok=True)
with figure(OUT / "lecture_square.png") as axes:
    for name, label in TOPOLOGIES.items():
        sizes, errors = zip(*((net.neurons, net.error) for net in nets[name]), strict=True)
        axes.loglog(sizes, errors, "o-", label=f"{label} (depth up to {nets[name][-1].depth})")
    axes.set(title="The same optimal fits of x², deep and wide", xlabel="neurons", ylabel="error")
    axes.legend()
