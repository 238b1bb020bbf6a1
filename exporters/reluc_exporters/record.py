"""All that a file records beside the weights, to and from plain data."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, get_args

import numpy as np

from reluc_core.arrays import DTYPES
from reluc_core.compiled import Claim, Compiled, Norm
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.fit.result import Constraints, Fit
from reluc_core.ir.graph import Graph
from reluc_core.targets.base import Kind
from reluc_exporters.fields import Field

FORMAT = "reluc-network"
VERSION = 1


def summary(net: Compiled) -> dict[str, str]:
    """The target, domain and error bound for people to read, each as one line of plain ASCII."""
    lines = {}
    if net.claim:
        lines["target"] = net.claim.target
    if net.box:
        ranges = zip(net.variables, net.box, strict=True)
        lines["domain"] = ", ".join(f"{name} in {list(map(float, ends))}" for name, ends in ranges)
    if net.claim:
        lines["error"] = repr(float(net.claim.error))
        measure = f"{net.claim.norm} {'relative' if net.claim.relative else 'absolute'} error"
        evidence = "proved, plus measured rounding" if net.claim.proved else "sampled"
        lines["measure"] = f"{measure} in {net.dtype} ({evidence})"
    return {key: json.dumps(text)[1:-1] for key, text in lines.items()}


def to_record(net: Compiled) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "dtype": net.dtype,
        "variables": list(net.variables),
        "domain": net.box and [_interval(domain) for domain in net.box],
        "claim": net.claim and _plain(asdict(net.claim)),
        "topology": net.topology,
        "outside": net.outside,
        "stable": bool(net.stable),
        "steps": [[name, int(neurons)] for name, neurons in net.steps],
        "alternatives": [list(pair) for pair in net.alternatives],
        "fit": net.fit and _fit_record(net.fit),
    }


def _fit_record(fit: Fit) -> dict[str, Any]:
    return _plain(
        {
            "domain": _interval(fit.domain),
            "error": fit.error,
            "lower_bound": fit.lower_bound,
            "proved": fit.proved,
            "constraints": _plain(asdict(fit.constraints)),
            "tail_slopes": fit.tail_slopes,
            "kept_range": fit.kept_range and _interval(fit.kept_range),
            "curvature": fit.curvature and _interval(fit.curvature),
            "piece_errors": fit.piece_errors,
            "knots": fit.knots,
            "values": fit.values,
        }
    )


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    """The same with Python's own numbers and lists for NumPy's numbers, arrays and tuples."""
    return {
        key: np.asarray(value).tolist()
        if isinstance(value, np.generic | np.ndarray | tuple)
        else value
        for key, value in fields.items()
    }


def _interval(ends: Iterable[float]) -> list[float | str]:
    return [str(end) if math.isinf(end) else float(end) for end in ends]


def check_version(record: Field) -> None:
    """Refuse what is not a record, or is one that only a later reluc can understand."""
    if not isinstance(record.value, dict) or record.value.get("format") != FORMAT:
        raise RelucError(
            f'cannot read {record.source}: it lacks "format": "{FORMAT}"; '
            "give a file that reluc saved, or an ONNX model"
        )
    if (version := record["version"].integer(1)) > VERSION:
        raise RelucError(
            f"cannot read {record.source}: its format version {version} is newer than version "
            f"{VERSION}, which this reluc reads; upgrade reluc"
        )


def from_record(record: Field, graph: Graph) -> Compiled:
    """The graph with all that the record says of it."""
    check_version(record)
    box, claim, fit = (record[key] for key in ("domain", "claim", "fit"))
    if fit and not graph.inputs == graph.outputs == 1:
        fit.refuse("null for a network with several inputs or outputs")
    if claim and not box:
        box.refuse("given, since an error bound is")
    # How the network was built is only for the report, so a later version is free to drop it.
    topology = record.get("topology")
    steps, alternatives = (
        [pair.items(2) for pair in record.get(key, []).items()] for key in ("steps", "alternatives")
    )
    return Compiled(
        graph,
        record["dtype"].choice(DTYPES),
        tuple(map(_domain, box.items(graph.inputs))) if box else None,
        tuple(name.text() for name in record["variables"].items(graph.inputs)),
        _claim(claim) if claim else None,
        _fit(fit) if fit else None,
        topology.label() if topology else None,
        record["outside"].choice(("clamp", "extend")),
        record["stable"].flag(),
        tuple((name.label(), neurons.integer()) for name, neurons in steps),
        tuple((name.label(), cost.label()) for name, cost in alternatives),
    )


def _domain(field: Field) -> Domain:
    low, high = field.interval()
    return Domain(low, high) if low < high else field.refuse("more than a single point")


def _claim(field: Field) -> Claim:
    return Claim(
        field["target"].text(),
        field["kind"].choice(get_args(Kind)),
        field["error"].bound(),
        field["rounding"].bound(),
        field["proved"].flag(),
        field["norm"].choice(get_args(Norm)),
        field["relative"].flag(),
    )


def _fit(field: Field) -> Fit:
    knots = field["knots"].numbers()
    if len(knots) < 2 or np.any(knots[1:] <= knots[:-1]):
        field["knots"].refuse("at least two numbers, strictly rising")
    left, right = field["tail_slopes"].numbers(2).tolist()
    kept, curvature, errors = field["kept_range"], field.get("curvature"), field.get("piece_errors")
    fit = Fit(
        knots,
        field["values"].numbers(len(knots)),
        _domain(field["domain"]),
        field["error"].bound(),
        field["lower_bound"].bound(),
        field["proved"].flag(),
        _constraints(field["constraints"]),
        (left, right),
        kept.interval() if kept else None,
        curvature.interval() if curvature else None,
        errors.numbers(len(knots) - 1) if errors else None,
    )
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(fit.slopes).all():
            field["values"].refuse("such that every slope is finite")
    return fit


def _constraints(field: Field) -> Constraints:
    return Constraints(
        field["relative"].flag(),
        field["side"].choice((None, "above", "below")),
        field["keep_range"].flag(),
        field["monotone"].flag(),
        tuple(field["through"].numbers().tolist()),
    )
