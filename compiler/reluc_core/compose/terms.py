"""A formula as sums of terms, where a term is an input or a nonlinear step on earlier sums."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, NamedTuple

from reluc_core.targets.expr import Expr, X, call, constant

# Integers below this are float64 numbers, so a fraction of two of them can be written exactly.
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Sum:
    """`offset` plus a weighted sum of terms, by their numbers. Its arithmetic is exact."""

    weights: tuple[tuple[int, Fraction], ...] = ()  # by rising number; none is zero
    offset: Fraction = Fraction(0)

    @classmethod
    def of(cls, weights: Iterable[tuple[int, Fraction]], offset: Fraction = Fraction(0)) -> "Sum":
        total: dict[int, Fraction] = {}
        for term, weight in weights:
            total[term] = total[term] + weight if term in total else weight
        return cls(tuple(sorted(pair for pair in total.items() if pair[1])), offset)

    def __add__(self, other: "Sum") -> "Sum":
        return Sum.of(self.weights + other.weights, self.offset + other.offset)

    def __mul__(self, factor: Fraction | float) -> "Sum":
        exact = Fraction(factor)
        return Sum.of(((term, exact * w) for term, w in self.weights), exact * self.offset)

    def __sub__(self, other: "Sum") -> "Sum":
        return self + other * -1

    @property
    def scale(self) -> Fraction:
        """The sum is `scale * direction + offset`."""
        return max((weight for _, weight in self.weights), key=abs, default=Fraction(0))

    @property
    def direction(self) -> "Sum":
        """The same for any two sums that are affine functions of each other."""
        return Sum(self.weights) * (1 / self.scale) if self.weights else Sum()


def number(value: Fraction | float) -> Sum:
    return Sum((), Fraction(value))


def single(index: int) -> Sum:
    return Sum(((index, Fraction(1)),))


Kind = Literal["input", "part", "product", "max", "hypot", "norm", "logaddexp"]


class Term(NamedTuple):
    """An input, a part (`body` of its one argument), or a function of two arguments."""

    kind: Kind
    arguments: tuple[Sum, ...] = ()
    body: Expr = X  # in x; for an input, its variable; for a norm, its power


@dataclass(eq=False)
class Terms:
    """Each distinct term once, numbered so that it comes after those that it reads."""

    listed: list[Term] = field(default_factory=list)
    _numbers: dict[Term, int] = field(default_factory=dict)

    def __getitem__(self, index: int) -> Term:
        return self.listed[index]

    def add(self, term: Term) -> Sum:
        index = self._numbers.setdefault(term, len(self.listed))
        if index == len(self.listed):
            self.listed.append(term)
        return single(index)

    def sole(self, total: Sum) -> Term | None:
        """The term that the sum is a multiple of, if there is one."""
        return self[total.weights[0][0]] if len(total.weights) == 1 and not total.offset else None

    def by_argument(self, total: Sum) -> dict[Sum, Sum]:
        """The sum's parts, grouped by their argument."""
        groups: dict[Sum, list[tuple[int, Fraction]]] = {}
        for index, weight in total.weights:
            if self[index].kind == "part":
                groups.setdefault(self[index].arguments[0], []).append((index, weight))
        return {argument: Sum(tuple(group)) for argument, group in groups.items()}

    def joint_body(self, parts: Sum) -> Expr:
        """The body of one part that stands for a sum of parts with the same argument."""
        first, *others = (scaled(self[index].body, weight) for index, weight in parts.weights)
        return sum(others, first)

    def views(self, total: Sum) -> dict[Sum, Expr]:
        """Each argument that the sum is a function of, with that function; innermost first."""
        found = {}
        groups = self.by_argument(total)
        # Beside the parts of one argument there may only be a multiple of that argument.
        for argument, parts in groups.items():
            if len(total.weights) - len(parts.weights) in (0, len(argument.weights)):
                rest = total - parts
                if rest.direction in (Sum(), argument):
                    body = self.joint_body(parts)
                    found[argument] = body + _line(rest) if rest != Sum() else body
        found.setdefault(total.direction, _line(total))
        return found


def shortened(value: Fraction) -> Fraction:
    """The value to twice the digits of float64."""
    grain = Fraction(math.ulp(float(value))) / _EXACT_INTEGERS
    return round(value / grain) * grain


def literal(value: Fraction) -> Expr:
    """The fraction as an expression: a float64 number, or the quotient or sum of two."""
    head = float(value)
    if head != value and max(abs(value.numerator), value.denominator) < _EXACT_INTEGERS:
        return constant(value.numerator) / value.denominator
    tail = float(shortened(value) - Fraction(head))
    return constant(head) + tail if tail else constant(head)


def norm_of(left: Expr, right: Expr, power: Expr) -> Expr:
    return (call("abs", left) ** power + call("abs", right) ** power) ** (1 / power)


def scaled(body: Expr, weight: Fraction) -> Expr:
    if abs(weight) == 1:
        return body if weight > 0 else -body
    factor = literal(weight)
    # Dividing last keeps x/3 at exactly 1 where x is 3, which the edge of a root relies on.
    return factor.args[0] * body / factor.args[1] if factor.op == "div" else factor * body


def _line(total: Sum) -> Expr:
    if not total.weights:
        return literal(total.offset)
    line = scaled(X, total.scale)
    return line + literal(total.offset) if total.offset else line
