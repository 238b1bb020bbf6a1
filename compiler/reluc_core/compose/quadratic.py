"""Writing a quadratic form with few squares, by completing them in exact arithmetic."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from reluc_core.compose.terms import Sum, number, single

Product = tuple[Fraction, Sum, Sum]
"""weight * left * right; a square where left is right."""

# A pivot this much smaller than the rest of its row would give large squares that cancel.
_WEAK_PIVOT = 4


def squares_in(products: Sequence[Product]) -> int:
    return sum(1 if left == right else 2 for _, left, right in products)


def completed(products: Sequence[Product], rest: Sum) -> tuple[list[Product], Sum]:
    """The same function as `rest` plus the products, with each term leading at most one."""
    form = _Form({i: Sum() for _, *pair in products for side in pair for i, _ in side.weights})
    for product in products:
        form.add(*product)
    others = Sum(tuple(pair for pair in rest.weights if pair[0] not in form.rows), rest.offset)
    form.add(Fraction(1), rest - others, number(1))
    found = list(form.eliminated())
    linear = Sum.of(((index, 2 * row.offset) for index, row in form.rows.items()), form.constant)
    return found, others + linear


class _Form:
    """A quadratic, held as its constant and half its slope along each term."""

    def __init__(self, rows: dict[int, Sum]) -> None:
        self.rows, self.constant = rows, Fraction(0)

    def add(self, weight: Fraction, left: Sum, right: Sum) -> None:
        self.constant += weight * left.offset * right.offset
        for one, other in ((left, right), (right, left)):
            for index, factor in one.weights:
                self.rows[index] += other * (weight * factor / 2)

    def eliminated(self) -> Iterator[Product]:
        while live := [index for index, row in self.rows.items() if row.weights]:
            index = max(live, key=lambda k: (abs(self._pivot(k)), len(self.rows[k].weights)))
            row, pivot = self.rows[index], self._pivot(index)
            if _WEAK_PIVOT * abs(pivot) >= abs(row.scale):
                product = 1 / pivot, row, row
            else:
                term = single(index)
                product = Fraction(1), term, row * 2 - term * pivot
            self.add(-product[0], *product[1:])
            yield product

    def _pivot(self, index: int) -> Fraction:
        return dict(self.rows[index].weights).get(index, Fraction(0))
