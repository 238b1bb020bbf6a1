"""Sharing an output's tolerance among the parts that feed it, for the fewest neurons."""

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.compose.propagate import cell_ranges, sensitivity
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.targets.expr import Expr
from reluc_core.targets.formula import Formula
from reluc_core.targets.syntax import formula_text

# Rounds of reweighting the cases; the cost is flat near its least, so few are needed.
_ROUNDS = 24
_BISECTIONS = 40
# A part that no output feels still gets a finite tolerance.
_FAINT = 1e-12
_CURVE_SAMPLES = np.sinh(np.linspace(-5, 5, 257))


def share(gains: Floats, costs: Floats, budget: float, power: float) -> tuple[Floats, Floats]:
    """The errors with `gains @ errors <= budget` in every case at the least Σ costs / errors^power.

    Also returns each part's price: its gain, averaged over the cases that bind.
    """
    pressure = np.ones(len(gains))
    for _ in range(_ROUNDS):
        prices = pressure @ gains / pressure.sum()
        prices = np.maximum(prices, _FAINT * prices.max() or 1.0)
        errors = (costs / prices) ** (1 / (1 + power))
        loads = gains @ errors
        if not loads.any():
            return np.full_like(errors, budget), prices
        pressure *= (loads / loads.max()) ** 1.5
        pressure /= pressure.max()
    return errors * (budget / loads.max()), prices


def choose(
    gains: Floats, prices: Floats, errors: Floats, neurons: Floats, budget: float
) -> Indices:
    """One option for each part, from `[parts, options]` tables, within the budget if any can be.

    Each part trades error for neurons at one rate, found by bisection.
    """
    parts = np.arange(len(errors))
    worth = prices[:, None] * errors / budget
    low, high = -10.0, 20.0
    for _ in range(_BISECTIONS):
        rate = (low + high) / 2
        choice = np.argmin(neurons + np.exp(rate) * worth, axis=1)
        low, high = (low, rate) if (gains @ errors[parts, choice]).max() <= budget else (rate, high)
    return _trimmed(
        np.argmin(neurons + np.exp(high) * worth, axis=1), gains, errors, neurons, budget
    )


def _trimmed(
    choice: Indices, gains: Floats, errors: Floats, neurons: Floats, budget: float
) -> Indices:
    """The choice with any room left in the budget spent on cheaper options, dearest part first."""
    parts = np.arange(len(errors))
    room = budget - gains @ errors[parts, choice]
    for part in np.argsort(-neurons[parts, choice], kind="stable"):
        felt = gains[:, part] > 0
        with np.errstate(over="ignore"):
            spare = np.min(room[felt] / gains[felt, part], initial=np.inf)
        extra = errors[part] - errors[part, choice[part]]
        cheapest = np.argmin(np.where(extra <= max(spare, 0), neurons[part], np.inf))
        if neurons[part, cheapest] < neurons[part, choice[part]]:
            room -= gains[:, part] * extra[cheapest]
            choice[part] = cheapest
    return choice


def layer_tolerances(graph: Graph, box: Box | None, output_tol: float) -> list[float]:
    """One tolerance for each layer, such that `output_bounds` stays within `output_tol`.

    It takes a layer's fit to cost one neuron a piece in each unit; other layers get 0.
    """
    smooth = {k: kind for k, kind in enumerate(graph.activations) if isinstance(kind, Expr)}
    tolerances = np.zeros(len(graph.sizes))
    if not smooth:
        return list(tolerances.tolist())
    ranges, layers = cell_ranges(graph, box), list(smooth)
    costs = np.array([graph.sizes[k] * _windings(kind) for k, kind in smooth.items()])
    # Errors widen the ranges and so raise the gains; the last round only ever shrinks them.
    for last in (False, False, True):
        gains = sensitivity(graph, ranges, np.repeat(tolerances, graph.sizes)).to_values
        gains = np.add.reduceat(gains, graph.starts[1:-1] - graph.inputs, axis=2)[..., layers]
        gains = gains.reshape(-1, len(layers))
        if not np.isfinite(gains).all():
            raise RelucError(
                f"the slope after {formula_text(smooth[layers[0]])} has no bound, so neither has "
                "the output's error; give an input box on which every activation has a finite slope"
            )
        if last:
            tolerances *= 0.999 * min(
                1, output_tol / max((gains @ tolerances[layers]).max(), 1e-300)
            )
        else:
            tolerances[layers] = share(gains, costs, output_tol, power=1 / 2)[0]
    return list(tolerances.tolist())


def _windings(activation: Expr) -> float:
    """∫sqrt|f''| where activations bend, to which a fit's pieces are proportional."""
    _, _, second = Formula(activation, "").derivatives(_CURVE_SAMPLES)
    density = np.sqrt(np.abs(np.nan_to_num(second, posinf=0, neginf=0)))
    return float(np.clip(np.trapezoid(density, _CURVE_SAMPLES), 0.1, 100))
