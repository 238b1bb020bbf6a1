"""Chain exports in the verifiers, which must find the least and greatest outputs rightly."""

import numpy as np
import onnx
import pyomo.environ as pyomo
import pytest
from maraboupy import Marabou
from omlt import OmltBlock
from omlt.io import load_onnx_neural_network
from omlt.neuralnet import ReluBigMFormulation

import reluc
from support.topologies import TOPOLOGIES, expected, network_of

LOW, HIGH = -0.5, 0.75
# Far above the solvers' tolerances and the grid's error, and far below the networks' ranges.
MARGIN = 2e-3

every_topology = pytest.mark.parametrize("topology", TOPOLOGIES)


def exported(topology, folder):
    """The file, the network, and its least and greatest value from LOW to HIGH."""
    net = network_of(topology)
    net.save(folder / "f.onnx")
    values, _ = expected(net, np.linspace(LOW, HIGH, 100_001))
    return str(folder / "f.onnx"), net, values.min(), values.max()


def marabou_finds_output_above(path, level):
    network = Marabou.read_onnx(path)
    x, y = network.inputVars[0].item(), network.outputVars[0].item()
    network.setLowerBound(x, LOW)
    network.setUpperBound(x, HIGH)
    network.setLowerBound(y, level)
    options = Marabou.createOptions(verbosity=0, timeoutInSeconds=60)
    answer, values, _ = network.solve(verbose=False, options=options)
    return answer, values.get(x)


@every_topology
def test_marabou_proves_a_true_bound_and_refutes_a_false_one(tmp_path, topology):
    path, net, _, most = exported(topology, tmp_path)
    assert marabou_finds_output_above(path, most + MARGIN)[0] == "unsat"
    answer, x = marabou_finds_output_above(path, most - MARGIN)
    assert answer == "sat"
    assert net(x) >= most - 2 * MARGIN


@every_topology
@pytest.mark.parametrize("sense", [pyomo.minimize, pyomo.maximize])
def test_omlt_with_highs_finds_the_extremes(tmp_path, topology, sense):
    path, net, least, most = exported(topology, tmp_path)
    if not net.graph.is_chain:
        # OMLT takes no skip connection, and `layers` is the same function without any.
        reluc.from_layers(net.layers).save(path)
    definition = load_onnx_neural_network(onnx.load(path), input_bounds={0: (LOW, HIGH)})
    model = pyomo.ConcreteModel()
    model.net = OmltBlock()
    model.net.build_formulation(ReluBigMFormulation(definition))
    model.goal = pyomo.Objective(expr=model.net.outputs[0], sense=sense)
    pyomo.SolverFactory("appsi_highs").solve(model)
    best = least if sense == pyomo.minimize else most
    assert pyomo.value(model.goal) == pytest.approx(best, abs=MARGIN)
