"""The ways to replace one layer by ReLUs, and what each costs in neurons and in error."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from reluc_core.arrays import Floats, Indices
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.proof.interval import Interval
from reluc_core.targets.expr import Expr
from reluc_core.targets.syntax import formula_text


class TooFine(RelucError):
    """A part would have to be closer than its number format can show."""


@contextmanager
def naming(body: Expr, domain: Domain) -> Iterator[None]:
    """Say which part a refusal is about, since its x is none of the user's variables."""
    try:
        yield
    except RelucError as error:
        part = f"f(x) = {formula_text(body)} for x in {domain}"
        raise RelucError(f"the part {part} cannot be fitted: {error}") from None


class Offer(NamedTuple):
    """Sizes that a layer's units can have, with estimates `[units, sizes]` for each."""

    sizes: Indices
    errors: Floats
    neurons: Floats


class Built(NamedTuple):
    graph: Graph
    strays: Floats  # proved: how far each output is from the function that it is meant to be


class Replacement(ABC):
    """A ReLU function for each unit of a layer."""

    errors: Floats  # proved, on the range of each unit's sum
    neurons: Floats  # an estimate

    @abstractmethod
    def slopes(self, sums: Interval) -> Interval:
        """Bounds on the slopes of the replacements, on sums `[units, cells]`."""

    @abstractmethod
    def build(self, drift: Floats, folded: bool) -> Built:
        """The ReLUs, from the layer's sums to its values, for sums up to `drift` out of range.

        If `folded`, neurons that are always on become skip edges, which parts can then share.
        """


class Menu(ABC):
    @abstractmethod
    def rough(self) -> Replacement:
        """A first replacement, to learn the slopes from."""

    @abstractmethod
    def offer(self, wanted: Floats) -> Offer:
        """Sizes whose errors lie around the wanted ones."""

    @abstractmethod
    def make(self, sizes: Indices) -> Replacement:
        """The replacement with one of the offered sizes for each unit."""
