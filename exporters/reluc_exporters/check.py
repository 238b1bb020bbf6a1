"""The check that a file passes before it appears: what to feed it, and what must come back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import AnyArray, Floats, Mask, epsilon, largest, rounded
from reluc_core.compiled import Claim, Compiled
from reluc_core.domain import WHOLE_LINE
from reluc_core.errors import CheckFailed
from reluc_core.fit.result import Fit
from reluc_core.proof.probes import box_probes, line_probes
from reluc_core.proof.promise import file_range, tail_allowance, tail_rate
from reluc_core.proof.rounding import measure_rounding

Forward = Callable[[AnyArray], AnyArray]
"""A file being run: `[N, inputs]` in the network's dtype, to `[N, outputs]`."""

# A target's own float64 values are only this close to it, for formulas that lose a few digits.
_TARGET_ULPS = 16


@dataclass(frozen=True)
class Trial:
    """Inputs, and the range that each output must lie in."""

    x: Floats  # [N, inputs]
    expected: Floats  # [N, outputs], like the next two
    low: Floats
    high: Floats
    reported: Mask  # [N]: in the domain, and not on a sloped tail, where rounding grows with x
    relative: bool = False  # whether deviations are reported as shares of what is expected


def trial_of(net: Compiled) -> Trial:
    if net.fit and net.claim and net.claim.norm == "max":
        return _against_fit(net, net.fit, net.claim)
    return _against_graph(net)


def judge(trial: Trial, forward: Forward, dtype: str, label: str) -> float:
    """The largest deviation inside the domain, if the file passes."""
    y = forward(np.vstack([trial.x, np.full_like(trial.x[:1], np.nan)]).astype(dtype))
    y, of_nan = y[:-1].astype(np.float64), y[-1]
    # An infinite input may give NaN in place of the limit.
    excused = np.isnan(y) & np.isinf(trial.x).any(axis=1, keepdims=True)
    # Past its domain an unstable network may overflow, and then nothing is asked of it.
    excused |= np.isinf(trial.low) & (trial.low == -trial.high) & ~trial.reported[:, None]
    wrong = np.argwhere(~((trial.low <= y) & (y <= trial.high) | excused))
    if len(wrong):
        at = tuple(wrong[0])
        raise CheckFailed(
            f"{label} gives {y[at]} at x = {', '.join(map(str, trial.x[at[0]]))}, where the error "
            f"bound needs {trial.low[at]} to {trial.high[at]}, so nothing was written; try another "
            "form or a wider dtype"
        )
    if not np.isnan(of_nan).all():
        raise CheckFailed(f"{label} turns NaN into {of_nan[0]}, so nothing was written")
    expected = trial.expected[trial.reported]
    deviations = np.abs(y[trial.reported] - expected)
    if trial.relative:
        np.divide(deviations, np.abs(expected), out=deviations, where=expected != 0)
    return float(deviations.max(initial=0.0))


def _against_graph(net: Compiled) -> Trial:
    x = box_probes(net.box or (WHOLE_LINE,) * net.graph.inputs, net.dtype)
    expected = net.graph(x)
    with np.errstate(over="ignore", invalid="ignore"):
        allowed = measure_rounding(net.graph, x, net.dtype)
        # Nothing is claimed where the network itself overflows its dtype.
        kept = (np.abs(expected) + allowed < largest(net.dtype)).all(axis=1)
    x, expected, allowed = x[kept], expected[kept], allowed[kept]
    # One probe's rounding is a random draw, and a table's goes with the values at its knots.
    allowed = (allowed + tail_rate(net.dtype) * np.abs(expected)).max(axis=0, initial=0.0)
    return Trial(x, expected, expected - allowed, expected + allowed, np.ones(len(x), bool))


def _against_fit(net: Compiled, fit: Fit, claim: Claim) -> Trial:
    shape = fit.polyline(net.outside)
    x = np.concatenate([line_probes(shape, fit.domain, net.dtype), _outside_probes(net, fit)])
    with np.errstate(over="ignore", invalid="ignore"):
        # Nothing is claimed where an end piece runs on until it nearly overflows.
        limit = max(largest(net.dtype) / 2, np.abs(shape.values).max())
        x = x[np.isinf(x) | (np.abs(shape(x)) <= limit)]
        expected, inside = shape(x), (x == np.clip(x, *fit.domain)) & np.isfinite(x)
        on_tail = tail_allowance(shape, fit.domain, net.dtype, x)
        allowed = _budget(fit, claim, expected) + on_tail
        allowed[~inside] = _outside_allowance(net, fit, claim, x[~inside])
        allowed[~inside & (np.abs(expected) + allowed > largest(net.dtype))] = np.inf
        allowed[np.isinf(expected)] = 0.0
        low, high = expected - allowed, expected + allowed
    floor, ceiling = _walls(fit, net.dtype, x[inside], on_tail[inside])
    low[inside], high[inside] = np.maximum(low[inside], floor), np.minimum(high[inside], ceiling)
    reported = inside & (on_tail == 0)
    return Trial(
        x[:, None], expected[:, None], low[:, None], high[:, None], reported, claim.relative
    )


def _budget(fit: Fit, claim: Claim, values: Floats) -> Floats:
    """How far the claim lets a file stray from these values of the fit."""
    spare = max(claim.error - fit.error, claim.rounding)
    return spare * (np.abs(values) if claim.relative else np.ones_like(values))


def _outside_probes(net: Compiled, fit: Fit) -> Floats:
    """Past the finite ends of the domain: by a quarter of its length or, if stable, all the way."""
    reach = np.ptp(fit.knots) / 4
    distances = reach * np.geomspace(1e-3, 1, 8)
    if net.stable and reach < largest(net.dtype) / 4:
        distances = np.append(distances, np.geomspace(reach, largest(net.dtype) / 4, 32))
    x = rounded([fit.domain.low - distances, fit.domain.high + distances], net.dtype)
    x = x[np.isfinite(x)]
    # An extended piece has the limit of its stored slope, and rounding may have made that zero.
    return np.append(x, WHOLE_LINE) if net.stable and net.outside == "clamp" else x


def _outside_allowance(net: Compiled, fit: Fit, claim: Claim, x: Floats) -> Floats:
    """How far a file may stray past the ends of the domain, where the claim no longer applies."""
    shape = fit.polyline(net.outside)
    end, inner = np.where(x < fit.knots[1], [[0], [1]], [[-1], [-2]])
    allowed = _budget(fit, claim, fit.values[end])
    if net.outside == "extend":
        # A line that is within the budget at both ends of its piece drifts as it runs on.
        lengths = np.abs((x - fit.knots[end]) / (fit.knots[inner] - fit.knots[end]))
        allowed += lengths * (allowed + _budget(fit, claim, fit.values[inner]))
    if net.stable or not len(x):
        allowed += tail_rate(net.dtype) * (np.abs(shape(x)) + np.abs(shape(x) - fit.values[end]))
        return allowed
    # Hinges that should cancel leave a slope: each is off by an ulp of the slopes beside it.
    tilt = 2 * epsilon(net.dtype) * np.abs(shape.slopes).sum()
    running = float(measure_rounding(net.graph, x[:, None], net.dtype).max())
    return np.asarray(allowed + running + tilt * np.abs(x - fit.knots[end]))


def _walls(fit: Fit, dtype: str, x: Floats, on_tail: Floats) -> tuple[Floats, Floats]:
    """The least and greatest outputs that `keep_range` and `side` allow."""
    floor, ceiling = (np.full(len(x), end) for end in file_range(fit, dtype))
    if fit.constraints.side and fit.target:
        f = fit.target(x)
        with np.errstate(over="ignore", invalid="ignore"):
            doubt = on_tail + _TARGET_ULPS * epsilon("float64") * np.abs(f)
            if fit.constraints.side == "above":
                floor = np.fmax(floor, f - doubt)
            else:
                ceiling = np.fmin(ceiling, f + doubt)
    return floor, ceiling
