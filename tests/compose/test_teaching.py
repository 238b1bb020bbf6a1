import math

import numpy as np
import pytest
from scipy.stats import qmc

import reluc
from reluc_core.ir.evaluate import evaluate
from support.boxes import SQUARE
from support.exports import run_file


def errors(net, f, count=2**12):
    """|net - f| as the network's own format computes it, at points spread evenly over its box."""
    low, high = np.array(net.box).T
    x = qmc.scale(qmc.Sobol(len(low), seed=0).random(count), low, high).astype(net.dtype)
    return np.abs(evaluate(net.graph, x, net.dtype)[:, 0] - f(*x.astype(np.float64).T))


@pytest.mark.parametrize(
    ("target", "f", "box", "lipschitz"),
    [
        (math.hypot, np.hypot, SQUARE, 1),
        (math.sin, np.sin, (0, 6), 1),
        ("x*y", np.multiply, SQUARE, None),
        ("x + y/4 - z", lambda x, y, z: x + y / 4 - z, dict.fromkeys("xyz", (0, 0.5)), None),
    ],
)
def test_bumps_keep_their_mean_error(target, f, box, lipschitz):
    net = reluc.compile(target, box, tol=0.05, topology="bumps", lipschitz=lipschitz)
    assert 0.2 * net.error <= errors(net, f).mean() <= net.error <= 0.05
    assert (net.norm, net.depth, net.proved) == ("mean", 2, lipschitz is None)


def test_composing_takes_a_hundredth_of_the_bumps_at_a_lower_mean_error():
    bumps = reluc.compile("x*y", SQUARE, pieces=64, topology="bumps")
    composed = reluc.compile("x*y", SQUARE, tol=1e-2)
    assert errors(composed, np.multiply).mean() < errors(bumps, np.multiply).mean()
    assert 100 * composed.neurons <= bumps.neurons


@pytest.mark.parametrize(
    ("formula", "f", "mass"),
    [
        ("cos(2*x + y) - sin(3*y)/2", lambda x, y: np.cos(2 * x + y) - np.sin(3 * y) / 2, 4.5),
        ("exp(-x^2 - y^2) + x", lambda x, y: np.exp(-x * x - y * y) + x, 4 / math.sqrt(math.pi)),
        ("2*exp(-(x - y - 1)^2/2)", lambda x, y: 2 * np.exp(-((x - y - 1) ** 2) / 2), 3.1915382),
    ],
)
def test_barron_keeps_its_mean_square_bound(formula, f, mass):
    net = reluc.compile(formula, SQUARE, neurons=1001, topology="barron")
    assert net.error == pytest.approx(4 * mass**2 / 1000, rel=1e-6)
    assert (errors(net, f) ** 2).mean() <= net.error
    assert (net.norm, net.depth, net.proved) == ("mean-square", 1, False)


def test_barron_follows_its_seed():
    first, again, other = (
        reluc.compile("cos(x + y)", SQUARE, tol=0.5, topology="barron", seed=seed).graph.bias
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("formula", ["exp(x)", "-tanh(3*x)"])
def test_resnet_is_exact_for_a_strictly_monotone_fit(formula):
    fit = reluc.approximate(formula, (-1, 2), pieces=9)
    net = reluc.compile(fit, topology="resnet", dtype="float64")
    x = np.linspace(-2, 3, 1001)
    np.testing.assert_allclose(net(x), fit(x), rtol=0, atol=1e-12)
    assert (net.norm, net.width, net.neurons) == ("max", 1, fit.pieces + 1)


@pytest.mark.parametrize(
    ("formula", "f"),
    [("sin(x)", np.sin), ("max(x^2, 1)/9", lambda x: np.maximum(x**2, 1) / 9)],
)
def test_resnet_keeps_a_mean_error_for_any_other_fit(formula, f, tmp_path):
    net = reluc.compile(formula, (-3, 3), tol=1e-3, topology="resnet")
    net.save(tmp_path / "f.onnx")
    x = np.linspace(-3, 3, 100_001, dtype=np.float32)
    assert np.abs(run_file(tmp_path / "f.onnx", x) - f(x)).mean() <= net.error <= 1e-3
    assert (net.norm, net.width, net.proved) == ("mean", 1, True)


@pytest.mark.parametrize(
    ("target", "box", "options", "message"),
    [
        ("x*y", SQUARE, {"topology": "bumps", "tol": 1e-4}, "past the limit of 1,000,000"),
        (math.hypot, SQUARE, {"topology": "bumps"}, "give lipschitz"),
        (math.hypot, SQUARE, {"topology": "bumps", "lipschitz": 0.1}, "has a slope of"),
        (math.sqrt, SQUARE, {"topology": "bumps", "lipschitz": 1}, "one number for each variable"),
        ("tanh(x)", (0, math.inf), {"topology": "bumps"}, "infinite range"),
        ("x*y", SQUARE, {"topology": "bumps", "seed": 1}, "does not apply to bumps"),
        ("x*y", SQUARE, {"topology": "barron"}, "Fourier representation"),
        ("cos(x)", (0, 1), {"topology": "barron", "tol": 1e-9}, "past the limit"),
        ("x*y", SQUARE, {"topology": "resnet"}, "one input"),
    ],
)
def test_bad_input_is_refused_with_its_cause(target, box, options, message):
    with pytest.raises(reluc.RelucError, match=message):
        reluc.compile(target, box, **{"tol": 0.1, **options})
