"""`inspect`: what a network is made of."""

import math
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

import numpy as np

from reluc.files import PathLike
from reluc.loading import Opened, open_network
from reluc.plots import check_plot, figure
from reluc.report import aligned, counted, network_rows
from reluc_core.arrays import Floats
from reluc_core.compiled import Compiled
from reluc_core.domain import WHOLE_LINE, Box
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph
from reluc_core.ir.ranges import neuron_states
from reluc_core.passes.fold import fuse
from reluc_core.polyline import Polyline
from reluc_core.targets.syntax import formula_text

_MOST_LISTED_LAYERS = 24
_PLOTTED_POINTS = 2000
_MOST_PLOTTED_OUTPUTS = 10
_MOST_MARKED_KNOTS = 500


@dataclass(frozen=True)
class LayerFacts:
    units: int
    activation: str
    reads: tuple[int, ...]  # earlier layers, counting from 1; 0 is the input
    parameters: int
    dead: int  # ReLUs that are never on
    always_on: int


@dataclass(frozen=True, repr=False)
class Inspection:
    """Idle neurons are counted exactly for a one-input ReLU network; else, those proved idle."""

    net: Compiled
    layers: tuple[LayerFacts, ...]  # with linear layers fused into their readers
    pieces: int | None  # of a one-input ReLU network on its domain; the most of any output

    @property
    def neurons(self) -> int:
        return self.net.graph.neurons

    @property
    def dead(self) -> int:
        return sum(layer.dead for layer in self.layers)

    @property
    def always_on(self) -> int:
        return sum(layer.always_on for layer in self.layers)

    @property
    def piece_bound(self) -> int | None:
        """(2*width)^depth: the most pieces that any network of this size can have."""
        graph = self.net.graph
        return None if self.pieces is None else (2 * graph.width) ** graph.depth

    def __str__(self) -> str:
        graph, box = self.net.graph, self.net.box
        where = "everywhere" if box is None else f"on {box[0] if len(box) == 1 else 'the box'}"
        rows = [("shape", f"{counted(graph.inputs, 'input')}, {counted(graph.outputs, 'output')}")]
        rows += network_rows(self.net)
        if self.pieces is not None:
            rows.append(("pieces", f"{self.pieces:,} {where}; (2*width)^depth = {_power(graph)}"))
        some = "at least " * (graph.inputs > 1 or not graph.is_relu)
        rows.append(("idle", f"{where}, {some}{self.dead:,} dead, {self.always_on:,} always on"))
        return f"{aligned(rows)}\n\n{_layer_table(self.layers)}"

    def __repr__(self) -> str:
        return f"<Inspection: {self.neurons} neurons, {self.dead} dead, {self.always_on} always on>"


def inspect(path_or_net: Any, domain: Any = None, *, plot: PathLike | None = None) -> Inspection:
    """A network's layers, pieces and idle neurons: on the domain, its own, or else everywhere.

    `plot` names a picture of the function and of each layer's neurons.
    """
    if plot is not None:
        check_plot(plot)
    opened = open_network(path_or_net, domain)
    graph, box = opened.net.graph, opened.net.box
    shapes = _shapes(opened)
    pieces = max((_count(shape, box) for shape in shapes), default=None)
    inspection = Inspection(opened.net, _layer_facts(fuse(graph), box), pieces)
    if plot is not None:
        _draw(inspection, shapes, opened.label, plot)
    return inspection


def _shapes(opened: Opened) -> list[Polyline]:
    graph, (domain, *_) = opened.net.graph, opened.net.box or (WHOLE_LINE,)
    if graph.inputs > 1 or not graph.is_relu:
        return []
    return [opened.pieces(domain, k).shape for k in range(graph.outputs)]


def _count(shape: Polyline, box: Box | None) -> int:
    low, high = (box or (WHOLE_LINE,))[0]
    inside = (low < shape.knots) & (shape.knots < high)
    return 1 + int(np.count_nonzero(shape.bends[inside]))


def _layer_facts(graph: Graph, box: Box | None) -> tuple[LayerFacts, ...]:
    states = neuron_states(graph, box)
    facts = []
    for layer, first in zip(graph.layers, graph.starts[1:] - graph.inputs, strict=False):
        kind, units = layer.activation, slice(first, first + len(layer.bias))
        dead = states.dead[units]
        facts.append(
            LayerFacts(
                units=len(layer.bias),
                activation=kind if isinstance(kind, str) else formula_text(kind),
                reads=layer.sources,
                parameters=int(layer.weight.nnz + np.count_nonzero(layer.bias)),
                dead=int(dead.sum()),
                always_on=int((states.always_on[units] & ~dead).sum()),
            )
        )
    return tuple(facts)


def _power(graph: Graph) -> str:
    base, depth = 2 * graph.width, graph.depth
    return f"{base**depth:,}" if depth * math.log10(max(base, 1)) < 15 else f"{base}^{depth}"


def _layer_table(layers: tuple[LayerFacts, ...]) -> str:
    rows: list[tuple[str, ...]] = [
        ("layer", "units", "activation", "reads", "parameters", "dead", "always on")
    ]
    for number, layer in enumerate(layers, 1):
        if number < _MOST_LISTED_LAYERS or number == len(layers):
            reads = shorten(" ".join(str(k or "x") for k in layer.reads), 24, placeholder=" ...")
            counts = (f"{n:,}" for n in (layer.parameters, layer.dead, layer.always_on))
            rows.append((str(number), f"{layer.units:,}", layer.activation[:60], reads, *counts))
        elif number == _MOST_LISTED_LAYERS:
            rows.append(("...", *[""] * 6))
    return aligned(rows)


def _draw(inspection: Inspection, shapes: list[Polyline], label: str, path: PathLike) -> None:
    net = inspection.net
    t, x = _line_through(net, shapes)
    hidden = [layer for layer in inspection.layers if layer.activation != "linear"]
    dead, on, units = np.array([(k.dead, k.always_on, k.units) for k in hidden]).reshape(-1, 3).T
    edges = np.arange(len(hidden) + 1) + 0.5
    with figure(path, rows=2) as (above, below):
        above.plot(t, evaluate(net.graph, x)[:, :_MOST_PLOTTED_OUTPUTS], linewidth=1)
        for shape in shapes[:_MOST_PLOTTED_OUTPUTS]:
            if len(shape.knots) <= _MOST_MARKED_KNOTS:
                above.plot(shape.knots, shape.values, ".", markersize=3, color="C3")
        above.set_title(label, parse_math=False)
        above.set(xlabel="x" if net.graph.inputs == 1 else "along the box's diagonal", ylabel="y")
        for counts, name in ((units, "working"), (dead + on, "always on"), (dead, "dead")):
            below.stairs(counts, edges, fill=True, label=name)
        below.set(xlabel="hidden layer", ylabel="neurons")
        below.locator_params(integer=True)
        below.legend()


def _line_through(net: Compiled, shapes: list[Polyline]) -> tuple[Floats, Floats]:
    """Places along a line across the domain, and the inputs there."""
    knots = np.concatenate([[-1.0, 1.0], *(shape.knots for shape in shapes)])
    reach = np.ptp(knots) * (0.25 if shapes else 2)
    low, high = np.array(net.box or (WHOLE_LINE,) * net.graph.inputs).T
    low = np.where(np.isfinite(low), low, np.minimum(high, knots.min()) - reach)
    high = np.where(np.isfinite(high), high, np.maximum(low, knots.max()) + reach)
    x = np.linspace(low, high, _PLOTTED_POINTS)
    if net.graph.inputs > 1:
        return np.linspace(0, 1, len(x)), x
    t = np.union1d(x, np.clip(knots[:: 1 + len(knots) // (50 * len(x))], low, high))
    return t, t[:, None]
