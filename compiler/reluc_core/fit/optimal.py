"""The one entry to the fitter: picks the method that suits the target."""

import math
from dataclasses import replace

import numpy as np

from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.fit import refusals
from reluc_core.fit.convex import Convex
from reluc_core.fit.exact import as_table
from reluc_core.fit.gauges import Gauge, Prover, Sampler
from reluc_core.fit.grid import THICKNESS, Grid
from reluc_core.fit.paper import fit_as_in_paper
from reluc_core.fit.result import Constraints, Fit
from reluc_core.fit.search import Solution, solve
from reluc_core.fit.symmetry import find_mirror
from reluc_core.fit.tables import solve_table
from reluc_core.fit.walls import Walls
from reluc_core.progress import task
from reluc_core.proof.curvature import curvature
from reluc_core.proof.examine import SMALL_JUMP, examine, refuse_jump
from reluc_core.targets.base import Target
from reluc_core.targets.enclosed import Enclosed
from reluc_core.targets.formula import Formula
from reluc_core.targets.sampled import Sampled
from reluc_core.targets.table import Table

_UNCONSTRAINED = Constraints()
# The search's precision, and the ratio of error to lower bound at which a band is thin enough.
_PRECISION = 3e-5
_TIGHT = 1.001
_MOST_PASSES = 4
# Whether one piece fewer would just meet the tolerance is looked into on grids up to this size.
_MOST_CELLS_FOR_A_TIE = 150_000


def fit_target(
    target: Target,
    domain: Domain,
    *,
    pieces: int | None = None,
    tol: float | None = None,
    constraints: Constraints = _UNCONSTRAINED,
    method: str = "auto",
) -> Fit:
    """The least error with at most `pieces`; or the fewest pieces within `tol`, at their best."""
    _check_request(domain, constraints)
    # Overflow and 0/0 arise in guesses and unused branches; results are checked by their bounds.
    with np.errstate(all="ignore"), task(f"fitting {target.label[:40]}"):
        if method == "paper":
            return fit_as_in_paper(_require_convex(target, domain, constraints), pieces, tol)
        table = as_table(target, domain) if isinstance(target, Formula) else target
        if isinstance(table, Table):
            return _assembled(target, domain, *solve_table(table, domain, pieces, tol, constraints))
        if isinstance(target, Sampled):
            found = _solve_on_grid(Sampler(target), domain, pieces, tol, constraints)
            return _assembled(target, domain, *found)
        assert isinstance(target, Enclosed)
        return _fit_enclosed(target, domain, pieces, tol, constraints)


def _check_request(domain: Domain, rules: Constraints) -> None:
    if domain.finite and math.isinf(domain.high - domain.low):
        raise RelucError(f"the domain {domain} is wider than float64 can measure; narrow it")
    for place in rules.through:
        if not (domain.low <= place <= domain.high and math.isfinite(place)):
            raise RelucError(
                f"through has x = {place:g}, but the domain is {domain}; stay inside it"
            )


def _fit_enclosed(
    target: Enclosed, domain: Domain, pieces: int | None, tol: float | None, rules: Constraints
) -> Fit:
    refuse_jump(target, domain, tol or math.inf)
    fit = None
    if convex := _as_convex(target, domain, rules):
        fit = convex.best(pieces or 1) if tol is None else convex.fewest(tol)
    if fit is None:
        found = _solve_on_grid(Prover(target), domain, pieces, tol, rules)
        fit = _assembled(target, domain, *found)
    refuse_jump(target, domain, tol or fit.error)
    return fit


def _as_convex(target: Target, domain: Domain, rules: Constraints) -> Convex | None:
    if not (isinstance(target, Enclosed) and domain.finite) or rules != Constraints(
        side=rules.side
    ):
        return None
    bounds = None if examine(target, domain) else curvature(target, domain)
    return Convex(target, domain, bounds, rules) if bounds else None


def _require_convex(target: Target, domain: Domain, rules: Constraints) -> Convex:
    if convex := _as_convex(target, domain, rules):
        return convex
    raise RelucError(
        "method 'paper' needs a formula that is provably convex or concave on a finite domain, "
        f"and no constraint but side, which {target.label} on {domain} is not; use the default"
    )


def _solve_on_grid(
    gauge: Gauge,
    domain: Domain,
    pieces: int | None,
    tol: float | None,
    rules: Constraints,
) -> tuple[Solution, Walls]:
    """Solve in a band, and again in a thinner one for as long as the bounds disagree."""
    target, grid = gauge.target, Grid(gauge, domain, rules)
    grid.refine(pieces, tol)
    for passes_left in reversed(range(_MOST_PASSES)):
        _check_resolved(target, grid, tol or math.inf, tol)
        walls = Walls(grid.band(), rules)
        found = solve(walls, pieces, tol, find_mirror(target, walls.band), _PRECISION)
        goal = min(THICKNESS * found.error, grid.goal / 8)
        if not passes_left or _is_settled(found, walls, tol) or not grid.refine(pieces, tol, goal):
            break
    _check_resolved(target, grid, found.error, tol)
    return found, walls


def _check_resolved(target: Target, grid: Grid, error: float, tol: float | None) -> None:
    """Refuse if some cell could not be thinned to well below the error."""
    place, thickness, is_point = grid.thickest()
    if isinstance(target, Sampled) and is_point and thickness > SMALL_JUMP * error:
        raise refusals.jump(place)
    if tol is not None and tol < grid.resolution():
        raise refusals.unresolvable(tol, grid.resolution())
    if thickness >= (tol or math.inf):
        raise refusals.too_rough(place, tol)


def _is_settled(found: Solution, walls: Walls, tol: float | None) -> bool:
    band = walls.band
    if found.error > _TIGHT * found.lower_bound + 2 * band.resolution:
        return False
    if tol is None or found.pieces == 1 or len(band.x) > _MOST_CELLS_FOR_A_TIE:
        return True
    return replace(walls, relaxed=True).corridor(tol).count(found.pieces) >= found.pieces


def _assembled(target: Target, domain: Domain, found: Solution, walls: Walls) -> Fit:
    """The solution as a `Fit`, which has an end knot on each tail."""
    shape = found.shape
    if not (math.isfinite(found.error) and np.isfinite(shape.slopes).all()):
        raise refusals.overflow()
    knots = shape.knots
    widths = np.diff(knots)[[0, -1]] if len(knots) > 1 else [max(abs(knots[0]), 1.0)] * 2
    left, right = (math.isinf(end) for end in domain)
    right = right and not (left and found.pieces == 1)
    ends = knots[0] - widths[0], knots[-1] + widths[1]
    knots = np.concatenate([ends[:left], knots, ends[1 : 1 + right]])
    return Fit(
        knots,
        shape(knots),
        domain,
        found.error,
        found.lower_bound,
        proved=not isinstance(target, Sampled),
        constraints=walls.rules,
        tail_slopes=(float(shape.left_slope), float(shape.right_slope)),
        kept_range=walls.kept_range if walls.rules.keep_range else None,
        target=target,
    )
