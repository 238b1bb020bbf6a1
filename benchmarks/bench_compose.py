"""Formulas in several variables, the MLP step and the box search: neurons and seconds."""

import tempfile
from pathlib import Path

import numpy as np

import reluc
from harness import MODELS, RELUC, Row, duration, process, seconds
from reluc_core.compose.substitute import substitute
from reluc_core.domain import Domain

SQUARE = {"x": (-1, 1), "y": (-1, 1)}
MOST_NEURONS = {
    "x*y": 40,
    "sqrt(x^2 + y^2)": 150,
    "log(exp(x) + exp(y))": 80,
    "sin(x)*cos(y)": 80,
    "exp(-x^2 - y^2)": 80,
}
ACKLEY = "20 + e - 20*exp(-0.2*sqrt((x^2 + y^2)/2)) - exp((cos(2*pi*x) + cos(2*pi*y))/2)"


def compiled(case, formula, box, most=None, **options):
    neurons = reluc.compile(formula, box, **options).neurons
    time = seconds(lambda: reluc.compile(formula, box, **options), repeats=3)
    goal, met = (f"≤ {most} neurons, ≤ 2 s", neurons <= most and time <= 2) if most else ("", None)
    return Row(case, f"{neurons} neurons, {duration(time)}", goal=goal, met=met)


def log_sum_exp(inputs, most=None):
    box = {f"x{k}": (-1, 1) for k in range(inputs)}
    formula = f"log({' + '.join(f'exp({name})' for name in box)})"
    return compiled(f"log-sum-exp of {inputs} inputs at 1e-2", formula, box, most, tol=1e-2)


def against_bumps():
    x = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    ours = reluc.compile("x*y", SQUARE, tol=1e-2)
    bumps = reluc.compile("x*y", SQUARE, tol=1e-2, topology="bumps")
    mine, theirs = (np.abs(net(x)[:, 0] - x.prod(axis=1)).mean() for net in (ours, bumps))
    return Row(
        "x*y beside bumps",
        f"{ours.neurons} neurons, mean error {mine:.1e}",
        f"bumps: {bumps.neurons:,} neurons, mean error {theirs:.1e}",
        "≥ 100× fewer at equal mean error",
        bool(mine <= theirs and 100 * ours.neurons <= bumps.neurons),
    )


def commands():
    with tempfile.TemporaryDirectory() as folder:
        path, box = Path(folder) / "f.onnx", ["--domain", "x=-1:1", "--domain", "y=-1:1"]
        for formula in ("x*y", "sin(x)*cos(y)"):
            time, peak = process([*RELUC, "compile", formula, *box, "--tol", "1e-3", "-o", path])
            result = f"{duration(time)}, {peak:.0f} MB"
            yield Row(f"reluc compile {formula}", result, goal="≤ 2 s", met=time <= 2)
            time, peak = process([*RELUC, "verify", path])
            yield Row("reluc verify of that file", f"{duration(time)}, {peak:.0f} MB")


def tanh_mlp():
    graph = reluc.load(MODELS / "mlp_tanh_4-32-32-2_legacy.onnx").graph

    def work():
        return substitute(graph, (Domain(-2.0, 2.0),) * 4, output_tol=1e-2, dtype="float32")

    result = f"{work().graph.neurons:,} neurons, {duration(seconds(work, repeats=2))}"
    return Row("tanh MLP 4-32-32-2 as a chain, outputs within 1e-2", result)


def rows():
    for formula, most in MOST_NEURONS.items():
        yield compiled(f"{formula} at 1e-3", formula, SQUARE, most, tol=1e-3)
    yield log_sum_exp(8, most=110)
    yield log_sum_exp(64)
    yield compiled("x*y at 1e-9 in float64", "x*y", SQUARE, tol=1e-9, dtype="float64")
    yield compiled("Ackley on [-5, 5]^2 at 1e-2", ACKLEY, dict.fromkeys("xy", (-5, 5)), tol=1e-2)
    yield against_bumps()
    yield tanh_mlp()
    yield from commands()
