"""Verifying and compressing networks, beside Marabou and a MILP proving the same bound."""

import tempfile
import time
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from scipy.linalg import block_diag

import reluc
from harness import MODELS, RELUC, Row, duration, process, seconds

TRAINED = MODELS / "scalar_relu_1-64-64-1_sinexp_legacy.onnx"
DOMAIN = (-3, 3)
PEER_SECONDS = 15


def random_network(sizes, domain):
    random = np.random.default_rng(0)
    layers = [
        [random.normal(0, (2 / fan) ** 0.5, shape).astype(np.float32) for shape in ((n, fan), n)]
        for fan, n in pairwise(sizes)
    ]
    return reluc.from_layers(layers, domain)


def difference(first, second):
    """One chain that computes the first network less the second; both have two hidden layers."""
    (w1, b1), (w2, b2), (w3, b3) = [
        zip(a, b, strict=True) for a, b in zip(first.layers, second.layers, strict=True)
    ]
    layers = [
        (np.vstack(w1), np.hstack(b1)),
        (block_diag(*w2), np.hstack(b2)),
        (np.hstack([w3[0], -w3[1]]), b3[0] - b3[1]),
    ]
    return reluc.from_layers([[part.astype(np.float32) for part in pair] for pair in layers])


def marabou(path, tol):
    """Whether Marabou shows, in time, that the output is nowhere beyond the tolerance."""
    with warnings.catch_warnings(action="ignore"):  # about its TensorFlow reader
        from maraboupy import Marabou

    for beyond, bound in (("setLowerBound", tol), ("setUpperBound", -tol)):
        network = Marabou.read_onnx(str(path))
        x, y = network.inputVars[0].item(), network.outputVars[0].item()
        network.setLowerBound(x, DOMAIN[0])
        network.setUpperBound(x, DOMAIN[1])
        getattr(network, beyond)(y, bound)
        options = Marabou.createOptions(verbosity=0, timeoutInSeconds=PEER_SECONDS)
        if network.solve(verbose=False, options=options)[0] != "unsat":
            return False
    return True


def milp(path, tol):
    """The same by OMLT and HiGHS."""
    import pyomo.environ as pyomo
    from omlt import OmltBlock
    from omlt.io import load_onnx_neural_network
    from omlt.neuralnet import ReluBigMFormulation

    network = load_onnx_neural_network(onnx.load(path), input_bounds={0: DOMAIN})
    for sign in (1, -1):
        model = pyomo.ConcreteModel()
        model.net = OmltBlock()
        model.net.build_formulation(ReluBigMFormulation(network))
        (y,) = model.net.outputs.values()
        model.beyond = pyomo.Constraint(expr=sign * y >= tol)
        model.goal = pyomo.Objective(expr=sign * y, sense=pyomo.maximize)
        solver = pyomo.SolverFactory("appsi_highs")
        result = solver.solve(model, timelimit=PEER_SECONDS, load_solutions=False)
        if result.solver.termination_condition != pyomo.TerminationCondition.infeasible:
            return False
    return True


def against_peers(folder):
    small = reluc.compile(TRAINED, DOMAIN, tol=0.01, topology="fixed-depth")
    small.save(folder / "small.onnx")
    difference(reluc.load(TRAINED), small).save(folder / "difference.onnx")

    def prove():
        assert reluc.verify(TRAINED, folder / "small.onnx", DOMAIN, 0.01).ok

    ours = seconds(prove, repeats=30)
    case = "verify 1-64-64-1 within 0.01 of its compressed copy"
    yield Row(case, duration(ours), goal="≤ 50 ms", met=ours <= 0.05)
    for name, peer in (("Marabou", marabou), ("OMLT with HiGHS", milp)):
        start = time.perf_counter()
        finished = peer(folder / "difference.onnx", 0.01)
        theirs = time.perf_counter() - start
        ratio = f"{'' if finished else 'over '}{theirs / ours:,.0f}× faster"
        took = f"{name}: {duration(theirs)}{'' if finished else ', unfinished'}"
        yield Row(case, ratio, took, "≥ 100×", theirs >= 100 * ours)


def verifying(folder):
    formula = "sin(3*x)*exp(-x^2/4)"
    took = seconds(lambda: reluc.verify(TRAINED, formula, DOMAIN))
    yield Row(
        "verify 1-64-64-1 against a formula", duration(took), goal="≤ 50 ms", met=took <= 0.05
    )

    wide = folder / "wide.onnx"
    random_network((1, 512, 512, 512, 1), DOMAIN).save(wide)
    took = seconds(lambda: reluc.verify(wide, formula, DOMAIN), repeats=3)
    yield Row("verify 1-512-512-512-1", duration(took), goal="≤ 2 s", met=took <= 2)
    for case, path in (("1-64-64-1", TRAINED), ("1-512-512-512-1", wide)):
        took, peak = process([*RELUC, "verify", path, "--against", formula, "--domain", *DOMAIN])
        yield Row(f"`reluc verify`, {case}", f"{duration(took)}, {peak:.0f} MB")

    reluc.compile("exp(x)", (2**-8, 1), tol=1e-3).save(folder / "exp.onnx")
    start = time.perf_counter()
    count = reluc.verify(folder / "exp.onnx", exhaustive=True).inputs_run
    each = (time.perf_counter() - start) / count
    yield Row(f"verify --exhaustive, {count:,} float32 inputs", f"{duration(each)} an input")


def compressing(folder):
    took = seconds(lambda: reluc.compress(TRAINED, DOMAIN, tol=0.01))
    neurons = reluc.compress(TRAINED, DOMAIN, tol=0.01).neurons
    case = "compress 1-64-64-1 within 0.01"
    yield Row(case, f"{neurons} neurons in {duration(took)}", goal="≤ 20", met=neurons <= 20)
    words = ["compress", TRAINED, "--domain", *DOMAIN, "--tol", 0.01, "-o", folder / "c.onnx"]
    took, peak = process([*RELUC, *words])
    yield Row("`reluc compress`, the same", f"{duration(took)}, {peak:.0f} MB")
    for sizes, domain in (
        ((3, 64, 64, 2), (-1, 1)),
        ((5, *[50] * 6, 5), (0, 0.3)),
        ((784, 256, 256, 10), (0.5, 0.51)),
    ):
        net = random_network(sizes, domain)
        start = time.perf_counter()
        neurons = reluc.compress(net, tol=0.1).neurons
        took = duration(time.perf_counter() - start)
        case = f"compress an untrained {'-'.join(map(str, sizes))} within 0.1 on {list(domain)}"
        yield Row(case, f"{net.neurons} to {neurons} neurons in {took}")


def rows():
    with tempfile.TemporaryDirectory() as folder:
        for part in (against_peers, verifying, compressing):
            yield from part(Path(folder))
