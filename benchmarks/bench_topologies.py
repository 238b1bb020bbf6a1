"""Neurons against pieces and against error, and what they are worth in onnxruntime."""

import math
import tempfile
from pathlib import Path

import numpy as np

import reluc
from harness import RELUC, Row, duration, process, seconds
from reluc_core.topologies.lower import Request, lower
from reluc_exporters.onnx.runtime import session

TARGETS = {"exp": ("exp(x)", (0, 1)), "tanh": ("tanh", (-4, 4)), "GELU": ("gelu", (-4, 4))}


def rows():
    with tempfile.TemporaryDirectory() as folder:
        yield from counts()
        yield from equal_neurons()
        yield from squares(Path(folder))
        yield from running(Path(folder))
        yield from lowering()


def counts():
    for name, target, domain, factor, extra in (
        ("exp", "exp(x)", (0, 1), 2.83, 5),
        ("GELU", "gelu", (-4, 4), 4, 8),
        ("sin(3x)·exp(-x/4)", "sin(3*x)*exp(-x/4)", (-3, 3), 4, 8),
    ):
        for pieces in (16, 1024, *[100_000] * (name == "exp")):
            net = reluc.compile(target, domain, pieces=pieces, topology="compact", dtype="float64")
            x = np.random.default_rng(0).uniform(*domain, 2000)
            apart, most = np.abs(net(x) - net.fit(x)).max(), factor * math.sqrt(pieces) + extra
            yield Row(
                f"compact, {name}, {pieces:,} pieces",
                f"{net.neurons} neurons, {apart:.0e} from the fit",
                f"the paper: {3 * pieces:,}",
                f"≤ {int(most)} neurons, ≤ 1e-11",
                bool(net.neurons <= most and apart <= 1e-11),
            )


def equal_neurons():
    for name, (target, domain) in TARGETS.items():
        for neurons, goal in ((32, 5), (64, 16)):
            error = reluc.compile(target, domain, neurons=neurons, dtype="float64").error
            # One hidden layer has at most one piece more than it has neurons.
            shallow = reluc.approximate(target, domain, pieces=neurons + 1).lower_bound
            yield Row(
                f"error from {neurons} neurons, {name}",
                f"{error:.2e} ({shallow / error:.0f}× lower)",
                f"the best hidden layer: {shallow:.2e}",
                f"≥ {goal}× lower",
                shallow >= goal * error,
            )


def squares(folder):
    net = reluc.compile("x^2", (0, 1), tol=1e-9, dtype="float64")
    options = ["--domain", 0, 1, "--tol", 1e-9, "--dtype", "float64", "-o", folder / "square.onnx"]
    elapsed, _ = process([*RELUC, "compile", "x^2", *options])
    yield Row(
        "x² on [0, 1] within 1e-9",
        f"{net.neurons} neurons; the command takes {duration(elapsed)}",
        f"one hidden layer: {net.fit.pieces:,}",
        "≤ 50 neurons",
        net.neurons <= 50,
    )


def running(folder):
    fit = reluc.approximate("exp(x)", (0, 1), pieces=256)
    x = np.random.default_rng(0).random((100_000, 1), dtype=np.float32)

    def timed(**options):
        reluc.compile(fit, **options).save(folder / "timed.onnx")
        runner = session(folder / "timed.onnx", threads=1)
        feeds = {"x": x}
        return seconds(lambda: runner.run(feeds))

    default = timed()
    for peer, goal, options in (
        ("the paper's fixed depth", 30, {"topology": "fixed-depth", "optimize": False}),
        ("one hidden layer", 3, {"topology": "shallow"}),
    ):
        other = timed(**options)
        yield Row(
            "onnxruntime, 256 pieces of exp, 100,000 inputs",
            f"{duration(default)} ({other / default:.1f}× faster)",
            f"{peer}: {duration(other)}",
            f"≥ {goal}× faster",
            other >= goal * default,
        )


def lowering():
    for pieces in (23, 10_000, 1_000_000):
        fit = reluc.approximate("exp(x)", (0, 1), pieces=pieces)
        shape, request = fit.polyline(), Request(fit.domain)
        elapsed = seconds(lambda shape=shape, request=request: lower(shape, "compact", request))
        yield Row(f"lowering {pieces:,} pieces to compact", duration(elapsed))
