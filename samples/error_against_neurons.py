"""The README's picture: the least error for each count of neurons, with and without depth."""

from pathlib import Path

import matplotlib.pyplot as plt

import reluc

TARGETS = {"exp(x)": (0, 1), "tanh": (-6, 6), "gelu": (-6, 6)}
BUDGETS = [8, 12, 16, 24, 32, 48, 64, 96, 128]
DESIGNS = {
    "the paper's two layers": {"topology": "fixed-depth", "optimize": False},
    "the best single hidden layer": {"topology": "shallow"},
    "reluc": {},
}

figure, grid = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
for axes, (target, domain) in zip(grid, TARGETS.items(), strict=True):
    for name, options in DESIGNS.items():
        nets = [
            reluc.compile(target, domain, neurons=n, dtype="float64", **options) for n in BUDGETS
        ]
        axes.loglog(BUDGETS, [net.error for net in nets], "o-", markersize=3, label=name)
    axes.set(title=f"{target} on {list(domain)}", xlabel="neurons")
    axes.set_xticks(BUDGETS[::2], map(str, BUDGETS[::2]))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
grid[0].set_ylabel("proved error bound")
figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)

output = Path(__file__).parent / "out" / "error_against_neurons.png"
output.parent.mkdir(exist_ok=True)
figure.savefig(output, dpi=110)
print(f"wrote {output}")
