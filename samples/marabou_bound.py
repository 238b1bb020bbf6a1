"""Prove a bound on a tanh network's output with Marabou, which is exact only on ReLUs.

Marabou proves the bound for the rewritten network. reluc proves how far the two networks can
differ, which carries it back to the original. Needs the `clients` extra.
"""

import warnings
from pathlib import Path

import numpy as np

import reluc
from reluc_exporters.onnx.runtime import run

with warnings.catch_warnings(action="ignore"):  # Marabou warns that TensorFlow is missing
    from maraboupy import Marabou

OUT = Path(__file__).parent / "out"
MODEL = Path(__file__).parent.parent / "tests" / "models" / "mlp_tanh_4-32-32-2_legacy.onnx"
# The property: near this input, the first output stays below a limit.
CENTRE, RADIUS = np.array([0.5, -1.0, 0.25, 1.0]), 0.1
BOX = np.stack([CENTRE - RADIUS, CENTRE + RADIUS], axis=1)
OUTPUT_TOL, MARGIN = 0.05, 0.02


def can_reach(path, level):
    """Marabou's answer to whether the first output reaches the level in the box."""
    network = Marabou.read_onnx(str(path))
    for variable, (low, high) in zip(network.inputVars[0].ravel(), BOX, strict=True):
        network.setLowerBound(variable, low)
        network.setUpperBound(variable, high)
    network.setLowerBound(network.outputVars[0].ravel()[0], level)
    options = Marabou.createOptions(verbosity=0, timeoutInSeconds=300)
    return network.solve(verbose=False, options=options)[0]


def highest_sampled(path):
    shares = np.random.default_rng(0).beta(0.2, 0.2, (100_000, len(BOX)))
    x = CENTRE + RADIUS * (2 * shares - 1)
    return float(run(path, {"x": x.astype(np.float32)})[0][:, 0].max())


def main():
    OUT.mkdir(exist_ok=True)
    output = OUT / "mlp_relu.onnx"
    report = reluc.rewrite(MODEL, output, form="chain", domain=BOX, output_tol=OUTPUT_TOL)
    print(report, end="\n\n")

    highest = highest_sampled(output)
    level, moved = highest + MARGIN, report.bounds[0].proved[0]
    # A verifier that says "unsat" to everything proves nothing, so a false claim is tried too.
    answers = can_reach(output, level), can_reach(output, highest - MARGIN)
    if answers != ("unsat", "sat"):
        raise SystemExit(f"Marabou answered {answers}, so nothing is proved")
    print(f"Marabou: the rewritten y[0] stays below {level:.4f}, and passes {highest - MARGIN:.4f}")
    print(f"reluc:   the two differ in y[0] by at most {moved:.4f}")
    print(f"So the original y[0] stays below {level + moved:.4f}", end=" ")
    print(f"(the highest of 100,000 samples is {highest_sampled(MODEL):.4f})")


if __name__ == "__main__":
    main()
