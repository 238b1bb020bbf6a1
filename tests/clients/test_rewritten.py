"""Verifiers read what `rewrite` writes in chain form."""

import runpy
from pathlib import Path

import numpy as np
import onnx
from omlt.io import load_onnx_neural_network

import reluc
from support.onnx_text import run

SAMPLE = Path(__file__).parents[2] / "samples" / "marabou_bound.py"


def test_marabous_bound_carries_back_to_the_original(tmp_path):
    sample = runpy.run_path(str(SAMPLE))
    original, output = sample["MODEL"], tmp_path / "relu.onnx"
    report = reluc.rewrite(original, output, form="chain", domain=sample["BOX"], output_tol=0.1)
    level = sample["highest_sampled"](output) + 0.05
    assert sample["can_reach"](output, level) == "unsat"
    assert sample["can_reach"](output, level - 0.1) == "sat"
    assert sample["highest_sampled"](original) <= level + report.bounds[0].proved[0]


def test_omlt_reads_the_chain(models, tmp_path):
    original = models / "scalar_tanh_1-16-16-1_sinexp_skl2onnx.onnx"
    report = reluc.rewrite(original, tmp_path / "relu.onnx", form="chain", domain=(-3, 3), tol=1e-2)
    values = x = np.array([0.7])
    for layer in list(load_onnx_neural_network(onnx.load(report.path)).layers)[1:]:
        values = layer.eval_single_layer(values)
    assert abs(values - run(original, X=x[None].astype(np.float32))[0]).max() <= report.bound
