"""What `verify` is asked, with every default filled in from the network's own record."""

import math
from dataclasses import dataclass
from typing import Any

from reluc.arguments import shown
from reluc.loading import Opened, open_network
from reluc.targets import is_file_name, is_network_file, read_target
from reluc_core.compiled import Compiled, Norm
from reluc_core.domain import WHOLE_LINE, Box
from reluc_core.errors import RelucError
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph
from reluc_core.targets.base import Target
from reluc_core.targets.expr import Expr, X, substitute, variable, variables
from reluc_core.targets.formula import Formula
from reluc_core.targets.syntax import parse_formula
from reluc_core.targets.table import Table

Reference = Target | Expr | Opened
"""A function of one input, a formula in several, or another network."""

# An exact network claims only an underflow, which a second proof cannot meet to the digit.
_LEAST_CLAIM = 1e-50


@dataclass(frozen=True)
class Question:
    """Is the subject within `tol` of its target on the box?

    A file records a table, callable or network only as its fit. That is then the reference, and
    its own error is added to the error measured from it.
    """

    subject: Opened
    reference: Reference
    label: str
    box: Box
    tol: float | None
    claimed: bool  # whether `tol` is the network's own bound
    norm: Norm
    relative: bool
    fit: Fit | None  # the recorded fit, if that is the reference

    @property
    def goal(self) -> float | None:
        """The most that the error from the reference may be."""
        return self.tol and (self.tol - self._head_start) / self._gain

    @property
    def refuting(self) -> float:
        """An error from the reference that is above this is a violation."""
        if self.tol is None or self.goal is None:
            return math.inf
        return self.goal if self.claimed else self.tol + self._head_start

    @property
    def power(self) -> int:
        """The power of the error that the norm takes."""
        return 2 if self.norm == "mean-square" else 1

    def total(self, error: float) -> float:
        """The error from the target, given the one from the reference."""
        if self.fit is None:
            return error
        return math.nextafter(self._head_start + self._gain * error, math.inf)

    @property
    def _head_start(self) -> float:
        return self.fit.error if self.fit else 0.0

    @property
    def _gain(self) -> float:
        """How much larger than the target the fit can be, where errors are relative."""
        return 1 + self._head_start * self.relative


def pose(
    source: Any, against: Any, domain: Any, tol: float | None, relative: bool | None
) -> Question:
    recorded = open_network(source)
    subject = recorded.on(domain)
    net, fit = subject.net, None
    if against is None:
        reference, label, fit = _recorded_target(recorded, net)
    else:
        reference = _read_reference(against, net)
        label = against if isinstance(reference, Expr) else reference.label
    claimed = tol is None and net.claim is not None
    # The claim says how the error is measured whenever its bound or its target is used.
    claim = recorded.net.claim if claimed or against is None else None
    if claim and relative not in (None, claim.relative) and (claimed or fit):
        raise RelucError("the network's bound is in another measure; give a target and a tolerance")
    return Question(
        subject=subject,
        reference=reference,
        label=label,
        box=_box(net, reference),
        tol=max(net.claim.error, _LEAST_CLAIM) if net.claim and claimed else tol,
        claimed=claimed,
        norm=claim.norm if claim else "max",
        relative=bool(claim and claim.relative if relative is None else relative),
        fit=fit,
    )


def _recorded_target(recorded: Opened, net: Compiled) -> tuple[Reference, str, Fit | None]:
    claim, names = recorded.net.claim, recorded.net.variables
    if claim is None:
        raise RelucError(
            f"{recorded.label} records no target; name one to compare it with, as in "
            '--against "tanh(x)"'
        )
    if claim.kind == "formula":
        return _formula(claim.target, names, net.variables), claim.target, None
    if net.fit is None:
        raise RelucError(
            f"{recorded.label} records only the name of its target, {shown(claim.target)}, for "
            f"this domain; give that {claim.kind} itself with --against"
        )
    shape, label = net.fit.polyline(), f"the recorded fit of {claim.target}"
    return Table(shape, shape, net.fit.domain, label), label, net.fit


def _formula(text: str, names: tuple[str, ...], renamed: tuple[str, ...]) -> Formula | Expr:
    """A formula in `names`, as one in `renamed`; with one input, x is always a name for it."""
    if len(names) == 1:
        expr = parse_formula(text, (*names, "x"))
        return Formula(substitute(expr, {variable(names[0]): X}), " ".join(text.split()))
    if strangers := set(variables(parse_formula(text, None))) - set(names):
        raise RelucError(
            f"the formula has {min(strangers)!r}, but the network's inputs are called "
            f"{shown(', '.join(names))}; use those, or name them in order: --domain x=-1:1 y=0:2"
        )
    pairs = zip(map(variable, names), map(variable, renamed), strict=True)
    return substitute(parse_formula(text, names), dict(pairs))


def _read_reference(against: Any, net: Compiled) -> Reference:
    graph = net.graph
    if is_network_file(against) or isinstance(against, Compiled | Graph):
        other = open_network(against)
        ours, theirs = ((g.inputs, g.outputs) for g in (graph, other.net.graph))
        if ours != theirs:
            raise RelucError(
                f"the network has {ours[0]} inputs and {ours[1]} outputs, but the other has "
                f"{theirs[0]} and {theirs[1]}; compare networks of one shape"
            )
        return other
    if graph.outputs > 1:
        raise RelucError(
            f"the network has {graph.outputs} outputs, but {shown(against)} has one; "
            "compare it with another network"
        )
    if isinstance(against, str) and not is_file_name(against):
        return _formula(against, net.variables, net.variables)
    if graph.inputs > 1:
        raise RelucError(
            f"a network with {graph.inputs} inputs cannot be compared with {shown(against)}; "
            f"give a formula in {', '.join(net.variables[:8])}, or another network"
        )
    return read_target(against)


def _box(net: Compiled, reference: Reference) -> Box:
    """The network's domain, or else the target's."""
    own = reference.own_domain if isinstance(reference, Target) else None
    box = net.box or (own and (own,))
    if isinstance(reference, Opened):
        box = box or reference.net.box or ((WHOLE_LINE,) if net.graph.inputs == 1 else None)
    if not box:
        raise RelucError("there is no domain to check on; give one, as in --domain -1 1")
    if isinstance(reference, Table) and own and (box[0].low < own.low or box[0].high > own.high):
        raise RelucError(f"{reference.label} covers only {own}, not {box[0]}; narrow the domain")
    return box
