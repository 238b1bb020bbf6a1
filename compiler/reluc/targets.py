"""Whatever users give as a target becomes a `Target`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reluc.arguments import read_choice, read_domain, shown
from reluc.files import PathLike
from reluc_core.compiled import Compiled
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.fit.result import Fit
from reluc_core.targets.base import Target
from reluc_core.targets.expr import Expr
from reluc_core.targets.formula import Formula
from reluc_core.targets.sampled import Sampled
from reluc_core.targets.syntax import parse_formula
from reluc_core.targets.table import Table, table_through

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
_NETWORK_SUFFIXES = (".onnx", ".json")


def read_table(
    path: PathLike, columns: Sequence[str | int] | None = None, *, decimal: str | None = None
) -> Table:
    """The polyline through the rows of a CSV file, as a target.

    `columns` names x and y, by header or by number from 1; a file with two columns of numbers, or
    with columns headed x and y, needs none. `decimal` is "." or ",", for numbers such as 1,234.
    """
    from reluc_core.targets.csv_table import read_columns

    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        raise RelucError(f"columns is {shown(columns)}, but must name two; give x and then y")
    if decimal is not None:
        read_choice(decimal, "the decimal mark", (".", ","))
    return table_through(*read_columns(Path(path), columns, decimal), Path(path).name)


def is_file_name(target: Any) -> bool:
    """Whether the target names a file, where other text is a formula."""
    if isinstance(target, str):
        return target.lower().endswith(_TABLE_SUFFIXES + _NETWORK_SUFFIXES)
    return isinstance(target, os.PathLike)


def is_network_file(target: Any) -> bool:
    return is_file_name(target) and Path(target).suffix.lower() in _NETWORK_SUFFIXES


def read_target(target: Any, domain: Domain | None = None) -> Target:
    """`domain` tells which pieces of a network are needed."""
    if isinstance(target, Target):
        return target
    if is_network_file(target) or isinstance(target, Compiled):
        from reluc.loading import as_target

        label = "a network" if isinstance(target, Compiled) else Path(target).name
        return as_target(target, domain, label)
    if is_file_name(target):
        return read_table(target)
    if isinstance(target, str):
        return Formula(parse_formula(target), " ".join(target.split()))
    if isinstance(target, Expr):
        return Formula(target)
    if isinstance(target, Fit):
        shape = target.polyline()
        return Table(shape, shape, target.domain, "a fit")
    if callable(target):
        return Sampled(target)
    x, y = _columns(target)
    return table_through(x, y, "the table")


def _columns(table: Any) -> Sequence[Any]:
    """x and y, from a pair of arrays, rows of points, or the named columns of a dict or a frame."""
    if hasattr(table, "to_frame") and hasattr(table, "index"):  # a pandas Series
        return table.index, table
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        names = list(getattr(table, "columns", table))
        chosen = ["x", "y"] if "x" in names and "y" in names else names
        if len(chosen) != 2:
            raise RelucError(
                f"the table has the columns {shown(names)}, but needs two, or an x and a y; give "
                "the two that you mean as a pair (x, y)"
            )
        return [table[name] for name in chosen]
    shape = list(getattr(table, "shape", ()))
    if len(shape) == 2 and 2 in shape:
        return (table[0], table[1]) if shape[0] == 2 else (table[:, 0], table[:, 1])
    if isinstance(table, tuple | list) and table:
        if len(table) == 2:
            return table
        if all(isinstance(row, tuple | list) and len(row) == 2 for row in table):
            return list(zip(*table, strict=True))
    raise RelucError(
        f"the target {shown(table)} is of no known kind; give a formula, a callable, a pair of "
        "arrays (x, y), rows of points, a CSV file or a network"
    )


def target_and_domain(target: Any, domain: Any) -> tuple[Target, Domain]:
    """The target, and the domain given or else its own."""
    given = None if domain is None else read_domain(domain)
    function = read_target(target, given)
    chosen = given or function.own_domain
    if chosen is None:
        raise RelucError(
            f"{shown(function.label)} has no domain of its own; give one, as in --domain 0 1 "
            "or domain=(0, 1)"
        )
    return function, chosen
