"""Checks at the door: users' arguments become the core's types, or are refused."""

import difflib
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from reluc_core.domain import Box, Domain
from reluc_core.errors import RelucError
from reluc_core.fit.result import Constraints
from reluc_core.targets.syntax import parse_number


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else f"{text[:57]}..."


def read_number(value: Any, name: str) -> float:
    """A number that is not NaN; text may be a formula such as "2*pi"."""
    try:
        number = parse_number(value) if isinstance(value, str) else float(value)
    except RelucError as refusal:
        raise RelucError(f"{name} must be a number: {refusal}") from None
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number) or isinstance(value, bool):
        raise RelucError(f"{name} is {shown(value)}, but must be a number; give one")
    return number


def read_tol(value: Any, name: str = "tol") -> float:
    tol = read_number(value, name)
    if not 0 < tol < math.inf:
        raise RelucError(f"{name} is {tol:g}, but must be finite and above 0; try {name} 1e-3")
    return tol


def read_count(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    count = value if isinstance(value, numbers.Integral) else read_number(value, name)
    if isinstance(value, bool) or count in (math.inf, -math.inf) or count != int(count):
        raise RelucError(f"{name} is {shown(value)}, but must be a whole number; round it")
    if count < least:
        raise RelucError(f"{name} is {int(count)}, but must be at least {least}; ask for more")
    if int(count) > most:
        raise RelucError(f"{name} is {int(count):,}, over the limit of {most:,}; ask for fewer")
    return int(count)


def read_choice(value: Any, name: str, choices: Sequence[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    nearest = difflib.get_close_matches(str(value), choices, n=1)
    hint = f"did you mean {nearest[0]}? The choices are" if nearest else "use one of"
    raise RelucError(f"{name} {shown(value)} is unknown; {hint} {', '.join(choices)}")


def exactly_one(**given: object) -> None:
    """Refuse unless just one of the arguments is set."""
    *first, last = given
    found = [name for name, value in given.items() if value is not None]
    if len(found) != 1:
        state = f"{' and '.join(found)} were given together" if found else "no size was given"
        raise RelucError(f"{state}; give exactly one of {', '.join(first)} and {last}")


def read_domain(value: Any, name: str = "the domain") -> Domain:
    if isinstance(value, Mapping) and len(value) == 1:
        [value] = value.values()
    ends = _items(value)
    if ends is None or len(ends) != 2:
        raise RelucError(
            f"{name} is {shown(value)}, but must be two numbers; give its low end and its high end"
        )
    domain = Domain(*(read_number(end, f"an end of {name}") for end in ends))
    if domain.low == domain.high:
        raise RelucError(f"{name} {domain} is empty; make the high end larger than the low end")
    if domain.low > domain.high:
        raise RelucError(f"{name} {domain} is reversed; give the low end first")
    return domain


def read_box(value: Any, inputs: int | None = None) -> tuple[tuple[str, ...], Box]:
    """Names and ranges, from a dict, from a range for each input, or from one range for all."""
    ranges = _items(value)
    if isinstance(value, Mapping):
        names = tuple(map(str, value))
        box = tuple(read_domain(ends, f"the range of {name}") for name, ends in value.items())
    else:
        if ranges and all(_items(ends) is not None for ends in ranges):
            box = tuple(read_domain(ends) for ends in ranges)
        else:
            box = (read_domain(value),) * (inputs or 1)
        names = ("x",) if len(box) == 1 else tuple(f"x{k}" for k in range(len(box)))
    if len(box) != (inputs or len(box) or 1):
        raise RelucError(
            f"the domain has {len(box)} ranges, but there are {inputs or 'one or more'} inputs; "
            "give one range for each, or a single LOW HIGH for all"
        )
    return names, box


def read_constraints(
    relative: bool, side: Any, keep_range: bool, monotone: bool, through: Any
) -> Constraints:
    points = () if through is None else _items(through)
    places = {
        read_number(x, "a point of through") for x in ([through] if points is None else points)
    }
    if side is not None:
        read_choice(side, "side", ("above", "below"))
    return Constraints(
        bool(relative), side, bool(keep_range), bool(monotone), tuple(sorted(places))
    )


def _items(value: Any) -> list[Any] | None:
    """The members of a sequence or array, or None for anything else."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return None
    return None if getattr(value, "ndim", 1) == 0 else list(value)
