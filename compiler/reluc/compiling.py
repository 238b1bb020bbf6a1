"""`approximate` and `compile`: check the arguments, and send each request down its road."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from reluc.arguments import (
    exactly_one,
    read_box,
    read_choice,
    read_constraints,
    read_count,
    read_tol,
    shown,
)
from reluc.network import Network
from reluc.targets import is_file_name, target_and_domain
from reluc_core.arrays import read_dtype
from reluc_core.compiled import Compiled
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.fit.optimal import fit_target
from reluc_core.fit.result import Constraints, Fit
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_PIECES
from reluc_core.lowering.candidate import Wishes
from reluc_core.lowering.choose import compile_fit, compile_target
from reluc_core.targets.expr import X, substitute, variable, variables
from reluc_core.targets.syntax import formula_text, parse_formula
from reluc_core.topologies.lower import TOPOLOGIES

_LOWERING = ("topology", "width", "optimize", "dtype", "outside", "passes")
_METHODS = ("auto", "paper")
_TEACHING = ("resnet", "bumps", "barron")


def approximate(
    target: Any,
    domain: Any = None,
    *,
    pieces: int | None = None,
    tol: float | None = None,
    relative: bool = False,
    side: str | None = None,
    keep_range: bool = False,
    monotone: bool = False,
    through: Sequence[float] = (),
    method: str = "auto",
) -> Fit:
    """The continuous piecewise-linear function that is closest to the target at its worst point.

    Give `pieces` for the least error with at most that many, or `tol` for the fewest pieces.

    target: a formula in x, a catalogue name, a callable, arrays (x, y), a CSV file or a network.
    domain: (low, high), either of which may be infinite.
    relative: measure |f - fit| / |f|.
    side: stay "above" or "below" f.
    keep_range: stay between f's least and greatest values.
    monotone: never fall, or never rise.
    through: the x at which the fit equals f.
    method: "paper" runs Liu and Liang's Algorithm 1, for convex and concave f.
    """
    exactly_one(pieces=pieces, tol=tol)
    function, span = target_and_domain(target, domain)
    return fit_target(
        function,
        span,
        pieces=None if pieces is None else read_count(pieces, "pieces", most=MAX_PIECES),
        tol=None if tol is None else read_tol(tol),
        constraints=read_constraints(relative, side, keep_range, monotone, through),
        method=read_choice(method, "method", _METHODS),
    )


def compile(
    target: Any,
    domain: Any = None,
    *,
    pieces: int | None = None,
    tol: float | None = None,
    neurons: int | None = None,
    relative: bool = False,
    side: str | None = None,
    keep_range: bool = False,
    monotone: bool = False,
    through: Sequence[float] = (),
    method: str = "auto",
    topology: str = "auto",
    width: int | None = None,
    optimize: bool = True,
    dtype: Any = "float32",
    outside: str = "clamp",
    passes: Iterable[Callable[[Graph], Graph]] | None = None,
    lipschitz: float | None = None,
    seed: int | None = None,
) -> Network:
    """A ReLU network for the target, or for a fit from `approximate`, whose options it shares.

    Give one of `pieces`, `tol` (which then holds for the exported file) and `neurons`.

    domain: (low, high), or for a formula in several variables a dict of them in input order.
    topology: "auto" takes the stable one with the fewest neurons.
    width: the most neurons in a layer of "fixed-width".
    optimize: False gives the paper's own fixed-depth and fixed-width networks.
    dtype: the format that files store and compute in.
    outside: past a finite end of the domain, "clamp" holds the end value and "extend" runs on.
    passes: functions from graph to graph, run in place of reluc's own.
    lipschitz, seed: for the "bumps" and "barron" constructions.
    """
    wishes = Wishes(
        pieces=None if pieces is None else read_count(pieces, "pieces", most=MAX_PIECES),
        tol=None if tol is None else read_tol(tol),
        neurons=None if neurons is None else read_count(neurons, "neurons"),
        constraints=read_constraints(relative, side, keep_range, monotone, through),
        method=read_choice(method, "method", _METHODS),
        topology=read_choice(topology, "topology", ("auto", *TOPOLOGIES, *_TEACHING)),
        width=None if width is None else read_count(width, "width", least=2),
        optimize=bool(optimize),
        dtype=read_dtype(dtype),
        outside=read_choice(outside, "outside", ("clamp", "extend")),
        passes=None if passes is None else _read_passes(passes),
    )
    if side and keep_range and outside == "extend":
        raise RelucError(
            "a side and a kept range together hold the output at the end of its range, so the end "
            "pieces cannot run on; drop one of the three"
        )
    if topology in _TEACHING:
        return Network.of(_teaching(target, domain, wishes, lipschitz, seed))
    if lipschitz is not None or seed is not None:
        raise RelucError(
            f"lipschitz and seed are for topologies bumps and barron, not {topology}; drop them"
        )
    if isinstance(target, Fit):
        _refuse_options(wishes, "a finished fit", *_LOWERING, "tol", domain=domain)
        return Network.of(compile_fit(target, wishes))
    exactly_one(pieces=pieces, tol=tol, neurons=neurons)
    if isinstance(domain, Mapping) and len(domain) != 1:
        return Network.of(_several_inputs(target, domain, wishes))
    if isinstance(domain, Mapping) and _is_formula(target):
        return Network.of(_renamed_input(target, domain, wishes))
    return Network.of(compile_target(*target_and_domain(target, domain), wishes))


def _read_passes(passes: Any) -> tuple[Callable[[Graph], Graph], ...]:
    listed = tuple(passes) if isinstance(passes, Iterable) else (passes,)
    if not all(map(callable, listed)):
        raise RelucError(
            f"passes is {shown(passes)}, but each must be a function from graph to graph; "
            "take them from reluc.passes or write your own"
        )
    return listed


def _is_formula(target: Any) -> bool:
    return isinstance(target, str) and not is_file_name(target)


def _refuse_options(wishes: Wishes, subject: str, *allowed: str, **others: object) -> None:
    """Refuse an option that would otherwise be ignored."""
    given = vars(wishes) | vars(wishes.constraints) | others
    defaults = vars(Wishes()) | vars(Constraints()) | dict.fromkeys(others)
    for name, value in given.items():
        is_set = value is not None if defaults[name] is None else value != defaults[name]
        if is_set and name not in (*allowed, "constraints"):
            raise RelucError(f"{name}={shown(value)} does not apply to {subject}; drop it")


def _renamed_input(formula: str, domain: Any, wishes: Wishes) -> Compiled:
    """A formula in one variable of any name takes the road for one input."""
    names, box = read_box(domain)
    expr = parse_formula(formula, names)
    if names != ("x",) and variables(expr):
        formula = formula_text(substitute(expr, {variable(names[0]): X}))
    return compile_target(*target_and_domain(formula, box[0]), wishes)


def _several_inputs(target: Any, domain: Any, wishes: Wishes) -> Compiled:
    from reluc_core.compose.formula import compile_formula

    names, box = read_box(domain)
    if not _is_formula(target):
        raise RelucError(
            f"with several inputs the target must be a formula, not {shown(target)}; write it as "
            "one, or for a callable use topology bumps with its Lipschitz constant"
        )
    _refuse_options(wishes, "a formula in several variables", "tol", "neurons", "dtype")
    return compile_formula(
        parse_formula(target, None),
        names,
        box,
        label=" ".join(target.split()),
        tol=wishes.tol,
        neurons=wishes.neurons,
        dtype=wishes.dtype,
    )


def _teaching(
    target: Any, domain: Any, wishes: Wishes, lipschitz: float | None, seed: int | None
) -> Compiled:
    from reluc_core.topologies.teaching.build import compile_teaching

    name = wishes.topology
    _refuse_options(wishes, name, "pieces", "tol", "neurons", "topology", "dtype")
    source: Any
    names: tuple[str, ...]
    box: Box
    if isinstance(target, Fit) and name == "resnet":
        _refuse_options(wishes, "a finished fit", "topology", "dtype", domain=domain)
        label = target.target.label if target.target else "a stored fit"
        source, names, box = target, ("x",), (target.domain,)
    else:
        exactly_one(pieces=wishes.pieces, tol=wishes.tol, neurons=wishes.neurons)
        source, names, box, label = _lesson_target(target, domain)
    return compile_teaching(
        name,
        source,
        names,
        box,
        label=label,
        tol=wishes.tol,
        pieces=wishes.pieces,
        neurons=wishes.neurons,
        dtype=wishes.dtype,
        lipschitz=None if lipschitz is None else read_tol(lipschitz, "lipschitz"),
        seed=None if seed is None else read_count(seed, "seed", least=0),
    )


def _lesson_target(target: Any, domain: Any) -> tuple[Any, tuple[str, ...], Box, str]:
    """The target as an expression, a callable of each input or a `Target`; its box; its label."""
    if domain is not None and _is_formula(target):
        return parse_formula(target, None), *read_box(domain), " ".join(target.split())
    if domain is not None and len((ranges := read_box(domain))[1]) > 1 and callable(target):
        return target, *ranges, getattr(target, "__name__", "a callable")
    function, span = target_and_domain(target, domain)
    return function, ("x",), (span,), function.label
