"""Random requests: the file is within its bound of the formula, or the refusal is clear."""

import math
import random

import mpmath as mp
import numpy as np
import pytest

import reluc
from reluc_core.targets.syntax import formula_text
from support.exports import run_file
from support.formulas import exact, random_expr

FUNCTIONS = "exp sin cos tanh atan erf abs sqrt log sigmoid softplus gelu silu elu softsign"
DOMAINS = [(0, 1), (-3, 3), (0.1, 9), (-7, -0.5), (100, 103), (1e-4, 2e-4)]
DOMAINS += [(-math.inf, math.inf), (0, math.inf)]
FILES = [".onnx chain", ".onnx elementwise", ".onnx pointwise", ".onnx table"]
FILES += [".py network", ".py table"]


def random_request(draw):
    expr = random_expr(draw, FUNCTIONS.split(), draw.randint(1, 3))
    sizes = {"pieces": draw.randint(1, 60), "tol": 10 ** draw.uniform(-4, -1), "neurons": 16}
    size = draw.choice(["pieces", "pieces", "tol", "tol", "neurons"])
    options = {
        size: sizes[size],
        "dtype": draw.choice(["float16", "float32", "float32", "float32", "float64"]),
        "topology": draw.choice(
            ["auto"] * 4 + ["compact", "fixed-depth", "fixed-width", "shallow"]
        ),
        "outside": draw.choice(["clamp", "clamp", "extend"]),
        "side": draw.choice([None] * 6 + ["above", "below"]),
        **{name: draw.random() < 0.15 for name in ("relative", "keep_range", "monotone")},
    }
    if options["topology"] == "fixed-width":
        options["width"] = draw.choice([None, 2, 3, 4, 8])
    return expr, draw.choice(DOMAINS), options


def inputs_for(net, draw):
    knots, (low, high) = net.fit.knots, net.domain
    places = [draw.uniform(0, len(knots) - 1) for _ in range(60)]
    far = [sign * 10.0**power for sign in (-1, 1) for power in (1, 2, 3)]
    with np.errstate(over="ignore"):
        x = np.r_[np.interp(places, np.arange(len(knots)), knots), knots[:40], far].astype(
            net.dtype
        )
    return x[np.isfinite(x) & (x.astype(float) >= low) & (x.astype(float) <= high)]


def check_request(seed, folder):
    """Whether a file was made."""
    draw = random.Random(seed)
    expr, domain, options = random_request(draw)
    suffix, form = draw.choice(FILES).split()
    try:
        net = reluc.compile(formula_text(expr), domain, **options)
        net.save(path := folder / f"net{suffix}", form=form)
    except reluc.RelucError as refusal:
        assert not isinstance(refusal, reluc.CheckFailed), refusal
        assert "; " in str(refusal) and "\n" not in str(refusal), refusal
        return False
    assert net.error <= options.get("tol", math.inf)
    assert net.neurons <= options.get("neurons", math.inf)
    assert net.width <= (options.get("width") or math.inf)
    x, bends = inputs_for(net, draw), net.fit.polyline().knots
    for point, y in zip(x.tolist(), run_file(path, x).tolist(), strict=True):
        with mp.workprec(200):
            value = exact(expr, point)
        if value is None:
            continue
        on_tail = not bends[0] <= point <= bends[-1] and math.isinf(domain[1])
        ulps = on_tail * 4 * float(np.finfo(net.dtype).eps) * abs(value)
        assert abs(y - value) <= net.error * (abs(value) if options["relative"] else 1) + ulps
        if options["keep_range"]:
            ulps += 1e-14 * abs(value)  # the range's own ends are known only in float64
        assert {"above": y + ulps >= value, "below": y - ulps <= value, None: True}[options["side"]]
    return True


@pytest.mark.parametrize(
    "seed", [30645, 30728], ids=["exact pieces with a side", "overflow outside"]
)
def test_requests_that_once_went_wrong(tmp_path, seed):
    assert check_request(seed, tmp_path)


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_a_file_keeps_its_bound_or_the_request_is_refused(tmp_path, first):
    assert sum(check_request(seed, tmp_path) for seed in range(first, first + 30)) >= 10
