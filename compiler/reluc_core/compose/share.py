"""Sharing an output's tolerance among the parts that feed it, for the fewest neurons."""

import numpy as np

from reluc_core.arrays import Floats, Indices

# Rounds of reweighting the cases; the cost is flat near its least, so few are needed.
_ROUNDS = 24
_BISECTIONS = 40
# A part that no output feels still gets a finite tolerance.
_FAINT = 1e-12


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
