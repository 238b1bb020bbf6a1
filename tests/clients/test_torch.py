"""`to_torch` as a drop-in activation."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from support.exports import compiled, gelu, skipping_network
from support.topologies import TOPOLOGIES, expected, inputs_of, network_of


@pytest.fixture
def net():
    return compiled("gelu", tol=1e-3)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_every_topology_agrees_with_its_fit(topology):
    net = network_of(topology)
    x = inputs_of(net, 1001)
    values, tolerance = expected(net, x)
    assert_allclose(net.to_torch()(torch.from_numpy(x)), values, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4), (700, 1000)])
def test_any_shape_and_dtype(net, dtype, shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    y = net.to_torch()(x)
    assert (y.shape, y.dtype) == (x.shape, dtype)
    assert_allclose(y.double(), gelu(x.double().numpy()), rtol=torch.finfo(dtype).eps, atol=1e-3)


def test_nan_gives_nan(net):
    assert net.to_torch()(torch.tensor([torch.nan, 1.0])).isnan().tolist() == [True, False]


def test_the_gradient_is_the_slope_of_the_piece(net):
    middles = (net.fit.knots[1:] + net.fit.knots[:-1]) / 2 + 1e-3
    x = torch.tensor(middles, requires_grad=True)
    net.to_torch()(x).sum().backward()
    assert_allclose(x.grad, net.fit.slopes, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["gelu", "tanh", "sigmoid", "softplus"])
def test_the_gradient_does_not_vanish_at_zero(name):
    net, x = compiled(name, tol=1e-3), torch.zeros(1, requires_grad=True)
    net.to_torch()(x).backward()
    assert x.grad.item() == pytest.approx(np.diff(net([-1e-3, 1e-3])).item() / 2e-3, abs=0.05)


def test_training_changes_the_model_but_not_the_activation(net):
    torch.manual_seed(0)
    activation = net.to_torch()
    model = torch.nn.Sequential(torch.nn.Linear(1, 16), activation, torch.nn.Linear(16, 1))
    optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.linspace(-2, 2, 64)[:, None]
    for _ in range(200):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), x.abs())
        loss.backward()
        optimizer.step()
    assert loss.item() < 0.02
    assert not list(activation.parameters())
    assert torch.equal(activation(x), net.to_torch()(x))


def test_half_and_autocast_do_not_round_the_weights(net):
    x = torch.linspace(-4, 4, 1001)
    y = net.to_torch()(x)
    assert torch.equal(net.to_torch().half()(x), y)
    with torch.autocast("cpu"):
        assert torch.equal(net.to_torch()(x), y)


def test_it_follows_a_model_to_another_device(net):
    module = net.to_torch().to("meta", torch.float16)
    assert {buffer.device.type for buffer in module.buffers()} == {"meta"}
    assert module(torch.empty(2, 3, device="meta")).shape == (2, 3)


def test_it_pickles_copies_and_exports(net):
    module, example, x = net.to_torch(), torch.zeros(2, 3), torch.linspace(-3, 3, 15).view(5, 3)
    rows = ({0: torch.export.Dim("rows")},)
    for twin in (
        pickle.loads(pickle.dumps(module)),
        copy.deepcopy(module),
        torch.export.export(module, (example,), dynamic_shapes=rows).module(),
    ):
        assert_allclose(twin(x), module(x), rtol=0, atol=1e-6)


def test_several_inputs_and_outputs():
    net, x = skipping_network(), np.random.default_rng(0).normal(size=(4, 5, 3))
    assert_allclose(net.to_torch()(torch.from_numpy(x)), net(x), rtol=0, atol=1e-12)
    with pytest.raises(ValueError, match="must have length 3"):
        net.to_torch()(torch.zeros(3, 2))
