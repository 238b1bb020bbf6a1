import numpy as np
import pytest

import reluc
from reluc import RelucError
from reluc_core.compress.bound import pair_distance
from reluc_core.domain import Domain
from support.foreign import (
    TRAINED,
    forward,
    in_onnxruntime,
    random_layers,
    strip_metadata,
    write_chain,
)

LINE = np.linspace(-3, 3, 20001)[:, None]


def points(inputs, count=20000):
    """In the box [-1, 1]^inputs, many of them on its faces."""
    return np.random.default_rng(5).uniform(-1.5, 1.5, (count, inputs)).clip(-1, 1)


@pytest.mark.parametrize(("tol", "pieces"), [(0.02, 19), (0.01, 25), (0.001, 55)])
def test_the_trained_network_takes_the_fewest_pieces(models, tol, pieces):
    assert reluc.compress(models / TRAINED, (-3, 3), tol=tol).fit.pieces == pieces


@pytest.mark.parametrize(
    ("name", "most"),
    [
        (TRAINED, 20),
        ("scalar_leakyrelu_residual_1-32x3-1_sinexp_legacy.onnx", 24),
        ("scalar_tanh_1-16-16-1_sinexp_skl2onnx.onnx", 24),
    ],
)
def test_onnxruntime_confirms_the_distance(models, tmp_path, name, most):
    small = reluc.compress(models / name, (-3, 3), tol=0.01)
    small.save(tmp_path / "small.onnx")
    apart = in_onnxruntime(tmp_path / "small.onnx", LINE) - in_onnxruntime(models / name, LINE)
    assert small.neurons <= most and small.proved and small.dtype == "float32"
    assert 0.008 < np.abs(apart).max() <= small.error <= 0.01
    assert reluc.verify(tmp_path / "small.onnx", models / name).ok


def test_a_budget_of_neurons(models):
    nets = [reluc.compress(models / TRAINED, (-3, 3), neurons=n) for n in (10, 20)]
    assert nets[0].neurons <= 10 and nets[1].neurons <= 20
    assert nets[1].error < 0.01 < nets[0].error


@pytest.mark.parametrize("domain", [None, (0, 1)])
def test_the_papers_network_shrinks_exactly(tmp_path, domain):
    path, pieces = tmp_path / "paper.onnx", 16
    reluc.compile("exp(x)", (0, 1), pieces=pieces, topology="fixed-depth", optimize=False).save(
        path
    )
    strip_metadata(path)
    assert reluc.load(path).neurons == 3 * pieces
    small = reluc.compress(path, domain)
    small.save(tmp_path / "small.onnx")
    x = LINE if domain is None else LINE / 6 + 0.5
    assert small.neurons <= pieces + 2
    assert np.abs(in_onnxruntime(tmp_path / "small.onnx", x) - in_onnxruntime(path, x)).max() < 1e-5


@pytest.mark.parametrize("size", [{"tol": 1e-4}, {"neurons": 20}])
def test_a_deep_network_is_not_refitted_into_a_larger_one(size):
    tent = ([[2.0, -4.0], [2.0, -4.0]], [0.0, -0.5])
    layers = [([[1.0], [1.0]], [0.0, -0.5]), *[tent] * 7, ([[2.0, -4.0]], [0.0])]
    small = reluc.compress(reluc.from_layers(layers, (0, 1)), **size)
    assert small.neurons <= 16 and small.error < 1e-9


def redundant(inputs):
    """Four neurons that matter, a near copy of each, a weak, a dead and two nearly-on ones."""
    random = np.random.default_rng(0)
    base = random.normal(size=(8, inputs))
    base /= np.abs(base).sum(axis=1, keepdims=True)
    weight = np.vstack([base, 3 * base[:4] + 1e-4 / inputs * random.normal(size=(4, inputs))])
    bias = np.array([0, 0.1, -0.1, 0.2, -0.999, -2, 0.999, 0.999, 0, 0.3, -0.3, 0.6])
    return [(weight, bias), (random.uniform(0.5, 1, (1, 12)), np.zeros(1))]


@pytest.mark.parametrize("inputs", [3, 40])
def test_parallel_weak_and_nearly_linear_neurons_go(tmp_path, inputs):
    path = write_chain(tmp_path / "m.onnx", redundant(inputs))
    small = reluc.compress(path, (-1, 1), tol=0.01)
    small.save(tmp_path / "small.onnx")
    x = np.vstack([points(inputs), *(s * np.sign(redundant(inputs)[0][0]) for s in (-1, 1))])
    assert small.neurons == 5 and small.graph.is_chain  # one neuron carries the linear part
    assert (
        np.abs(in_onnxruntime(tmp_path / "small.onnx", x) - in_onnxruntime(path, x)).max()
        <= small.error
        <= 0.01
    )
    assert reluc.verify(tmp_path / "small.onnx", path, tol=0.01).ok


def test_without_a_tolerance_only_exact_passes_run():
    net = reluc.from_layers(redundant(3))
    assert reluc.compress(net).neurons == 12
    small = reluc.compress(net, (-1, 1))
    assert small.neurons == 11 and small.error < 1e-10


@pytest.mark.parametrize("sizes", [(2, 24, 24, 2), (1, 16, 16, 3), (3, 12, 12, 12, 1)])
def test_every_output_stays_within_the_bound(sizes):
    layers = random_layers(sizes)
    net, x = reluc.from_layers(layers, (-1, 1)), points(sizes[0])
    exact = reluc.compress(net)
    for small in (reluc.compress(net, tol=0.1), reluc.compress(net, neurons=12)):
        assert np.abs(small(x).reshape(len(x), -1) - forward(layers, x)).max() <= small.error
        assert small.neurons < exact.neurons
        assert small.error <= 0.1 or small.neurons <= 12


@pytest.mark.parametrize("seed", range(20))
def test_the_joint_bound_holds_for_any_two_networks(seed):
    random = np.random.default_rng(seed)
    layers = random_layers((2, 6, 5, 2), seed)
    # Mirrored and rescaled rows make partners of every sign, within and between the networks.
    layers[0][0][3:], layers[0][1][3:] = (part[:3] * random.normal() for part in layers[0])
    noise = 10.0 ** random.integers(-6, 1)
    other = [[part + noise * random.normal(size=part.shape) for part in pair] for pair in layers]
    seen = np.abs(forward(layers, points(2)) - forward(other, points(2))).max()
    graphs, box = [reluc.from_layers(each).graph for each in (layers, other)], (Domain(-1, 1),) * 2
    assert seen <= pair_distance(*graphs, box, 0, 0) < 1000 * seen
    assert seen <= pair_distance(*graphs, box, 1.2 * seen, 1e7) <= 1.2 * seen


def test_a_box_too_large_to_compute_on():
    with pytest.raises(RelucError, match="narrow the box"):
        reluc.compress(reluc.from_layers(redundant(3)), (-1e200, 1e200), tol=1)


def test_a_smooth_network_of_several_inputs(models, tmp_path):
    path = models / "act_tanh_legacy_op17.onnx"
    small = reluc.compress(path, (-1, 1), tol=0.05)
    small.save(tmp_path / "small.onnx")
    apart = in_onnxruntime(tmp_path / "small.onnx", points(4)) - in_onnxruntime(path, points(4))
    assert small.graph.is_relu and np.abs(apart).max() <= small.error <= 0.05
    assert f"smooth original {reluc.load(path).neurons} -> as ReLUs" in str(small)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (TRAINED, {"tol": 0.1, "neurons": 3}, "given together"),
        (TRAINED, {"tol": 0}, "tol is 0"),
        (TRAINED, {"domain": (-3, 3), "tol": 1e-12}, "float64"),
        ("act_tanh_legacy_op17.onnx", {}, "smooth activations"),
        ("act_tanh_legacy_op17.onnx", {"tol": 0.1}, "finite box"),
        ("act_tanh_legacy_op17.onnx", {"domain": (0, 1), "neurons": 9}, "give a tolerance"),
    ],
)
def test_refusals(models, name, arguments, message):
    with pytest.raises(RelucError, match=message):
        reluc.compress(models / name, **arguments)
