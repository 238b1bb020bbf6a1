"""Networks from files and from plain arrays."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse

from reluc.arguments import read_box, shown
from reluc.files import PathLike
from reluc.network import Network
from reluc_core.arrays import DTYPES, AnyArray, epsilon
from reluc_core.compiled import Claim, Compiled
from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.errors import RelucError
from reluc_core.ir.check import find_flaw
from reluc_core.ir.graph import Graph
from reluc_core.ir.pieces import Extracted, extract
from reluc_core.proof.promise import tail_allowance
from reluc_core.targets.base import Target
from reluc_core.targets.table import Table

if TYPE_CHECKING:
    from reluc_exporters.lookup import TablePieces
    from reluc_exporters.onnx.read.model import Reading


@dataclass(frozen=True)
class Opened:
    """A network, with what its ONNX file holds besides the graph."""

    net: Compiled
    label: str
    reading: "Reading | None" = None

    @property
    def table(self) -> "TablePieces | None":
        return self.reading.table if self.reading else None

    def on(self, domain: Any) -> "Opened":
        """The same on a user's domain, if there is one."""
        return replace(self, net=_on_domain(self.net, domain))

    def slack(self, box: Box) -> float:
        """A proved bound on how far the file's function is from the graph's, on the box."""
        if self.table:
            return self.table.slack
        if not (self.reading and self.reading.rounded):
            return 0.0
        from reluc_exporters.onnx.read.rounded import rounding_bound

        return rounding_bound(self.net.graph, box)

    def pieces(self, domain: Domain, output: int = 0) -> Extracted:
        """One output of a one-input ReLU network, with all rounding on the way in its slack."""
        if self.table:
            return Extracted(self.table.shape, self.table.slack)
        shape, slack = extract(self.net.graph, domain, output)
        return Extracted(shape, slack + self.slack((domain,)))


def load(path: PathLike, domain: Any = None) -> Network:
    """The network in an .onnx or .json file.

    One of reluc's own files brings back its domain, fit and error bound. Given a `domain`, it keeps
    the bound only if that holds there.
    """
    return Network.of(open_network(path, domain).net)


def from_layers(layers: Iterable[tuple[Any, Any]], domain: Any = None) -> Network:
    """A chain of (weight, bias) pairs, with a ReLU after each but the last.

    A weight is shaped (neurons, inputs), as in `net.layers` and PyTorch. The network's dtype is
    that of the arrays.
    """
    if isinstance(layers, str | bytes | Mapping) or not isinstance(layers, Iterable):
        raise RelucError(f"layers is {shown(layers)}; give a list of (weight, bias) pairs")
    pairs = [_read_pair(pair, number) for number, pair in enumerate(layers, 1)]
    if not pairs:
        raise RelucError("layers is empty; give at least one (weight, bias) pair")
    for number, ((_, before), (weight, _)) in enumerate(pairwise(pairs), 2):
        if weight.shape[1] != len(before):
            raise RelucError(
                f"layer {number} has a weight of shape {weight.shape}, but follows a layer of "
                f"{len(before)} neurons; shape each weight (neurons, inputs)"
            )
    formats = {part.dtype.name for pair in pairs for part in pair}
    dtype = min(formats, key=epsilon) if formats <= set(DTYPES) else "float64"
    return Network.of(_on_domain(_foreign(Graph.chain(pairs), dtype), domain))


def _foreign(graph: Graph, dtype: str, names: Sequence[str] = ()) -> Compiled:
    """A network with no claim. Its inputs keep their names if each has its own."""
    if not len(names) == graph.inputs > 1:
        names, _ = read_box(WHOLE_LINE, graph.inputs)
    return Compiled(graph, dtype, variables=tuple(names))


def _read_pair(pair: Any, number: int) -> tuple[AnyArray, AnyArray]:
    try:
        weight, bias = (np.asarray(part.toarray() if issparse(part) else part) for part in pair)
    except (TypeError, ValueError, RuntimeError) as error:
        raise RelucError(
            f"layer {number} is {shown(pair)}, but must be a (weight, bias) pair of arrays; "
            "convert each to a NumPy array"
        ) from error
    if weight.ndim != 2 or not weight.size or np.atleast_1d(bias).shape != weight.shape[:1]:
        raise RelucError(
            f"layer {number} has a weight of shape {weight.shape} and a bias of shape "
            f"{bias.shape}; shape them (neurons, inputs) and (neurons,)"
        )
    if not all(part.dtype.kind in "fiub" and np.isfinite(part).all() for part in (weight, bias)):
        raise RelucError(
            f"layer {number} has a weight or bias that is NaN, infinite or not a real number; "
            "give finite numbers"
        )
    return weight, np.atleast_1d(bias)


def open_network(source: Any, domain: Any = None) -> Opened:
    """A file, network or graph, on the domain if one is given."""
    if isinstance(source, Graph):
        if flaw := find_flaw(source):
            raise RelucError(f"the graph has {flaw}; fix whatever built it")
        source = _foreign(source, "float64")
    if isinstance(source, Compiled):
        source = Opened(source, "a network")
    return (source if isinstance(source, Opened) else _open_file(source)).on(domain)


def _open_file(source: Any) -> Opened:
    if not isinstance(source, str | os.PathLike):
        raise RelucError(
            f"{shown(source)} is not a network; give an .onnx or .json file, or the result of "
            "compile, load or from_layers"
        )
    path = Path(source)
    if path.suffix.lower() == ".json":
        from reluc_exporters.json import read

        return Opened(read(path), path.name)
    if path.suffix.lower() in (".py", ".h"):
        raise RelucError(f"{path} is code, which reluc never runs; give its .onnx or .json twin")
    from reluc_exporters.onnx.files import load_model
    from reluc_exporters.onnx.read.model import read_model
    from reluc_exporters.onnx.read.ports import coarsest_dtype

    reading = read_model(load_model(path))
    names, dtype = [port.name for port in reading.ports], coarsest_dtype(reading.ports)
    # A file converted to another format keeps its record, but runs in the format of its inputs.
    net = replace(reading.record or _foreign(reading.graph, dtype, names), dtype=dtype)
    return Opened(net, path.name, reading)


def _on_domain(net: Compiled, domain: Any) -> Compiled:
    if domain is None:
        return net
    names, box = read_box(domain, net.graph.inputs)
    if not isinstance(domain, Mapping):
        names = net.variables
    elif set(names) == set(net.variables):
        names, box = net.variables, tuple(box[names.index(name)] for name in net.variables)
    renamed = len(box) > 1 and names != net.variables
    claim = None if renamed else _claim_on(net, box)
    return replace(net, box=box, variables=names, claim=claim, fit=net.fit if claim else None)


def _claim_on(net: Compiled, box: Box) -> Claim | None:
    """The network's claim as far as it carries over to another box."""
    if box == net.box:
        return net.claim
    if net.claim is None or net.box is None or net.claim.norm != "max":
        return None
    if any(new.low < old.low or new.high > old.high for new, old in zip(box, net.box, strict=True)):
        return None
    if net.fit is None:
        return net.claim
    # Where a sloped tail now ends, the few ulps that it was allowed become part of the bound.
    shape, ends = net.fit.polyline(), np.array([end for end in box[0] if np.isfinite(end)])
    allowed = tail_allowance(shape, net.box[0], net.dtype, ends)
    extra = float(allowed.max(initial=0)) * (not net.claim.relative)
    return replace(net.claim, error=net.claim.error + extra, rounding=net.claim.rounding + extra)


def as_target(source: Any, domain: Domain | None, label: str) -> Target:
    """A network of one input and one output, or its file, as a function to fit or compare with."""
    opened = open_network(source)
    graph = opened.net.graph
    if (graph.inputs, graph.outputs) != (1, 1):
        raise RelucError(
            f"{label} has {graph.inputs} inputs and {graph.outputs} outputs, but a target has one "
            "of each; shrink it with compress, or compare it with verify"
        )
    domain = domain or (opened.net.box or (WHOLE_LINE,))[0]
    if graph.is_relu:
        shape, slack = opened.pieces(domain)
        if np.isinf(slack):
            raise RelucError(f"the rounding in {label} has no bound on {domain}; give a finite one")
        return Table(shape, shape, domain, label, "network", slack)
    from reluc_core.targets.network import SmoothNetwork

    return SmoothNetwork(graph, label, opened.slack((domain,)))
