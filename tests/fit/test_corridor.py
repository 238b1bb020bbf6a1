import itertools
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import linprog

import reluc_core
from reluc_core.fit.corridor import Corridor
from reluc_core.fit.gauges import Prover
from reluc_core.fit.grid import Grid
from reluc_core.fit.machine import quick_start
from reluc_core.fit.result import Constraints
from reluc_core.fit.search import solve
from reluc_core.fit.walls import Walls
from support.fitting import LINE, fit_of


def random_corridor(random):
    x = np.cumsum(random.uniform(0.1, 1, random.integers(2, 40)))
    middle = np.cumsum(random.normal(size=len(x)))
    room = random.uniform(0, 1, (2, len(x))) * (random.random(len(x)) > 0.1)
    ends = [(random.choice([math.nan, random.normal()]), -math.inf, math.inf) for _ in range(2)]
    return Corridor(x, middle - room[0], middle + room[1], *ends)


def test_a_path_stays_between_the_walls_and_is_as_short_from_either_end():
    random = np.random.default_rng(0)
    for _ in range(300):
        corridor = random_corridor(random)
        path = corridor.path(100)
        x = np.union1d(corridor.x, path.knots)
        assert (path(x) >= np.interp(x, corridor.x, corridor.floor) - 1e-9).all()
        assert (path(x) <= np.interp(x, corridor.x, corridor.ceiling) + 1e-9).all()
        ends = [(-slope, low, high) for slope, low, high in (corridor.right, corridor.left)]
        back = Corridor(-corridor.x[::-1], corridor.floor[::-1], corridor.ceiling[::-1], *ends)
        assert back.count(100) == corridor.count(100)


def test_an_end_piece_that_cannot_enter_the_corridor_costs_one_piece():
    x, floor = np.arange(5.0), np.zeros(5)
    assert Corridor(x, floor, floor + 1, left=(0.0, 0.5, 2.0)).count(9) == 1
    assert Corridor(x, floor, floor + 1, left=(0.0, 1.5, 2.0)).count(9) == 2
    assert Corridor(x, floor, floor + 1, right=(0.0, 1.5, 2.0)).count(9) == 2


@pytest.mark.parametrize("formula", ["softsign", "atan(x) + abs(x - 1)", "x*exp(-x^2)"])
def test_both_bounds_hold_however_coarse_the_band(formula):
    fit, rules = fit_of(formula, LINE, pieces=40), Constraints()
    with np.errstate(all="ignore"):
        unrefined = Grid(Prover(fit.target), fit.domain, rules).band()
        coarse = solve(Walls(unrefined, rules), 40, None, None, 1e-4)
    assert coarse.lower_bound <= fit.error
    assert fit.lower_bound <= coarse.error


def least_error_with_knots(x, y, knots, monotone):
    """A linear program over the values at the knots."""
    at = np.union1d(x, knots)
    hats = np.array([np.interp(at, knots, row) for row in np.eye(len(knots))]).T
    target, ones = np.interp(at, x, y), np.ones((len(at), 1))
    falls = -np.diff(np.eye(len(knots), len(knots) + 1), axis=0) * monotone
    rows = np.vstack([np.hstack([hats, -ones]), np.hstack([-hats, -ones]), falls])
    limits = np.concatenate([target, -target, np.zeros(len(falls))])
    return linprog(np.eye(len(knots) + 1)[-1], rows, limits, bounds=(None, None)).fun


@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_no_choice_of_knots_beats_the_fit(seed, monotone):
    x = np.arange(7.0)
    y = np.random.default_rng(seed).normal(size=7) + x
    fit = fit_of((x, y), pieces=3, monotone=monotone)
    pairs = itertools.combinations(np.arange(0.5, 6, 0.5), 2)
    best = min(least_error_with_knots(x, y, [0, *pair, 6], monotone) for pair in pairs)
    assert fit.lower_bound <= fit.error <= best + 1e-9
    assert fit.error == pytest.approx(least_error_with_knots(x, y, fit.knots, monotone))


def test_the_interpreted_kernel_gives_the_same_bits():
    compiled = fit_of("mish", LINE, tol=1e-2)
    with quick_start():
        interpreted = fit_of("mish", LINE, tol=1e-2)
    assert_array_equal(interpreted.knots, compiled.knots)
    assert_array_equal(interpreted.values, compiled.values)


def run_python(code, **environment):
    tests = str(Path(__file__).parents[1])
    path = os.pathsep.join([environment.pop("first", tests), tests])
    code = "import sys\nfrom support.fitting import *\n" + code
    env = {**os.environ, "PYTHONPATH": path, **environment}
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()


def test_small_fits_do_not_load_numba():
    code = (
        "from reluc_core.fit.machine import quick_start\n"
        "fit_of('exp(x)', (0, 1), pieces=10)\n"
        "with quick_start(): print(fit_of('gelu', LINE, tol=1e-3).pieces, 'numba' in sys.modules)"
    )
    assert run_python(code) == ["23", "False"]


def test_the_kernel_compiles_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "reluc_core"
    shutil.copytree(reluc_core.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in a folder's place stops even the superuser.
    blocked = package / "fit" / "__pycache__"
    blocked.touch()
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    code = "print(fit_of('tanh', LINE, tol=1e-3).pieces, sys.modules['reluc_core'].__path__[0])"
    assert run_python(code, first=str(tmp_path), **places) == ["27", str(package)]
