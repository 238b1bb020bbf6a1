"""Rewriting a real transformer, a small network, and graphs of growing size."""

import runpy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import reluc
from harness import MODELS, RELUC, Row, duration, process, seconds
from reluc_exporters.onnx.runtime import session

SAMPLE = Path(__file__).parent.parent / "samples" / "minilm.py"
MLP = MODELS / "mlp_tanh_4-32-32-2_legacy.onnx"
SIZES = (10**3, 10**4, 10**5)
ROUNDS = 5
BATCHES = ((1, 16), (1, 128), (8, 32), (16, 128))


def gelu_stack(nodes):
    """Dense layers, each with a GELU spelled out in five nodes."""
    steps = [
        ("MatMul", "in", "weight"),
        ("Add", "0", "bias"),
        ("Div", "1", "root"),
        ("Erf", "2"),
        ("Add", "3", "one"),
        ("Mul", "1", "4"),
        ("Mul", "5", "half"),
    ]
    constants = {"weight": np.eye(4), "bias": [0.1] * 4, "root": 2**0.5, "one": 1, "half": 0.5}
    made = []
    for layer in range(nodes // len(steps)):
        names = {"in": made[-1].output[0] if made else "x"}
        for k, (op_type, *inputs) in enumerate(steps):
            names[str(k)] = f"t{layer}_{k}"
            made.append(
                helper.make_node(op_type, [names.get(i, i) for i in inputs], [names[str(k)]])
            )
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", 4])]
        for name in ("x", made[-1].output[0])
    ]
    weights = [numpy_helper.from_array(np.float32(v), name) for name, v in constants.items()]
    graph = helper.make_graph(made, "stack", *ends, weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def minilm_rows(output):
    sample = runpy.run_path(str(SAMPLE))
    original, feeds = sample["download"]()
    elapsed, memory = process([*RELUC, "rewrite", original, "--tol", "1e-3", "-o", output])
    result = f"{duration(elapsed)}, {memory:.0f} MB"
    yield Row("`reluc rewrite` on MiniLM (90 MB)", result, goal="≤ 10 s", met=elapsed <= 10)
    erfs = [
        sum(node.op_type == "Erf" for node in onnx.load(path).graph.node)
        for path in (output, original)
    ]
    yield Row("MiniLM: `Erf` nodes left", str(erfs[0]), f"before: {erfs[1]}", "0", erfs[0] == 0)
    cosine = sample["least_cosine"](original, output, feeds)
    case = "MiniLM: least cosine to the original's sentence embedding"
    yield Row(case, f"{cosine:.6f}", goal="≥ 0.9999", met=bool(cosine >= 0.9999))

    # The two take turns, so that a busy moment slows both.
    sessions = [session(path, threads=1) for path in (output, original)]
    for shape in BATCHES:
        batch = {name: np.resize(values, shape) for name, values in feeds.items()}
        runs = [partial(loaded.run, batch) for loaded in sessions]
        after, before = np.min([[seconds(run, 1) for run in runs] for _ in range(ROUNDS)], axis=0)
        yield Row(
            "MiniLM: inference on {} x {} tokens, one thread".format(*shape),
            f"{duration(after)} ({after / before:.2f}×)",
            f"original: {duration(before)}",
            "≤ 1.3×",
            bool(after <= 1.3 * before),
        )


def mlp_rows(output):
    for case, options in {
        "`rewrite` of a 4-32-32-2 tanh network, with its bound": {},
        "the same as a chain within 0.01": {"form": "chain", "domain": (-2, 2), "output_tol": 0.01},
    }.items():
        yield Row(case, duration(seconds(lambda o=options: reluc.rewrite(MLP, output, **o))))
    elapsed, memory = process([*RELUC, "rewrite", MLP, "-o", output])
    yield Row("`reluc rewrite` on that network", f"{duration(elapsed)}, {memory:.0f} MB")


def scaling_rows(folder, output):
    rates = []
    for nodes in SIZES:
        onnx.save(gelu_stack(nodes), path := folder / "stack.onnx")
        elapsed = seconds(lambda path=path: reluc.rewrite(path, output), 2)
        rates.append(elapsed / nodes)
        result = f"{duration(elapsed)} ({duration(rates[-1])} a node)"
        goal = ("≤ 1.5× the last time a node", rates[-1] <= 1.5 * rates[-2]) if rates[1:] else ()
        yield Row(f"`rewrite` of {nodes:,} nodes", result, "", *goal)


def rows():
    with tempfile.TemporaryDirectory() as name:
        output = Path(name, "relu.onnx")
        yield from mlp_rows(output)
        yield from scaling_rows(Path(name), output)
        yield from minilm_rows(output)
