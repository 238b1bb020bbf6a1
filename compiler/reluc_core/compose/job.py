"""Choosing a replacement for each smooth layer of a graph, within a bound on its outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.compose.menu import Menu, Offer, Replacement, TooFine
from reluc_core.compose.propagate import Sensitivity, sensitivity
from reluc_core.compose.share import choose, share
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.proof.interval import Interval

# Estimates turn into real fits as they are chosen; a few rounds settle them.
_FREE_ROUNDS = 6
_MOST_ROUNDS = 40
_SQUEEZE = 0.97
# Compact's neurons go as the square root of its pieces, and its error as their inverse square.
_POWER = 1 / 4


class Choice(NamedTuple):
    replacements: dict[int, Replacement]
    sensitivity: Sensitivity
    bounds: Floats  # on each output's move, in exact arithmetic

    @property
    def rank(self) -> tuple[float, float]:
        return sum(r.neurons.sum() for r in self.replacements.values()), self.bounds.max()


@dataclass(eq=False)
class Job:
    """A graph whose layers in `menus` are to be replaced, and the ranges of its sums on cells."""

    graph: Graph
    box: Box | None
    ranges: Interval
    menus: Mapping[int, Menu]
    nudges: Floats | float = 0.0  # how far each sum is from the one that was meant

    def units(self, layer: int) -> slice:
        return slice(*(self.graph.starts[layer + 1 : layer + 3] - self.graph.inputs))

    def judge(
        self,
        replacements: dict[int, Replacement],
        nudges: Floats | float = 0.0,
        strays: Floats | float = 0.0,
    ) -> Choice:
        """Bound the outputs with these replacements, each sum nudged and each value straying."""
        errors, nudges = np.zeros(len(self.ranges.low)) + strays, nudges + self.nudges
        for layer, replacement in replacements.items():
            errors[self.units(layer)] += replacement.errors
        slopes = {layer: replacement.slopes for layer, replacement in replacements.items()}
        found = sensitivity(self.graph, self.ranges, errors, nudges, slopes)
        return Choice(replacements, found, found.moves(errors, nudges))

    def roughly(self) -> Choice:
        """A first choice, which is exact where the activations are piecewise linear."""
        return self.judge({layer: menu.rough() for layer, menu in self.menus.items()})

    def cheapest(self, budget: float) -> Choice:
        """The replacements of fewest neurons that keep every output within the budget."""
        current = self.roughly()
        tried, aim, seen = [current], budget, set()
        for round_ in range(_MOST_ROUNDS if self.menus else 0):
            sizes = self._sizes_within(current, aim)
            key = tuple(tuple(each.tolist()) for each in sizes.values())
            if key not in seen:
                current = self.judge({k: self.menus[k].make(each) for k, each in sizes.items()})
                tried.append(current)
            if key in seen or round_ >= _FREE_ROUNDS:
                if any(choice.bounds.max() <= budget for choice in tried[1:]):
                    break
                aim *= _SQUEEZE * min(1, budget / current.bounds.max())
            seen.add(key)
        if good := [choice for choice in tried if choice.bounds.max() <= budget]:
            return min(good, key=lambda choice: choice.rank)
        raise TooFine(f"no fits keep the error within {budget:.3g}")

    def _sizes_within(self, current: Choice, budget: float) -> dict[int, Indices]:
        """The sizes that would be best if the slopes stayed as they are."""
        to_values = current.sensitivity.to_values
        gains = np.concatenate([to_values[..., self.units(k)] for k in self.menus], axis=-1)
        gains = gains.reshape(-1, gains.shape[-1])
        if not np.isfinite(gains).all():
            raise RelucError("an activation's slope has no bound on this box; give a smaller one")
        now = current.replacements.values()
        costs = np.concatenate(
            [(r.neurons + 1) * (r.errors + 1e-30 * budget) ** _POWER for r in now]
        )
        wanted, prices = share(gains, costs, budget, _POWER)
        cuts = np.cumsum([self.graph.sizes[k] for k in self.menus])[:-1]
        offers = [
            m.offer(w) for m, w in zip(self.menus.values(), np.split(wanted, cuts), strict=True)
        ]
        picks = np.split(choose(gains, prices, *_tables(offers), budget), cuts)
        return {
            layer: offer.sizes[np.minimum(pick, len(offer.sizes) - 1)]
            for layer, offer, pick in zip(self.menus, offers, picks, strict=True)
        }


def _tables(offers: list[Offer]) -> tuple[Floats, Floats]:
    """All units' errors and neurons; short rows repeat their last option."""
    width = max(len(offer.sizes) for offer in offers)

    def padded(table: Floats) -> Floats:
        return np.pad(table, ((0, 0), (0, width - table.shape[1])), mode="edge")

    errors = np.vstack([padded(offer.errors) for offer in offers])
    return errors, np.vstack([padded(offer.neurons) for offer in offers])
