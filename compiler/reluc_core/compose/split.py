"""Splitting a formula in several variables into sums and largest one-variable parts."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, reduce

from reluc_core.arrays import largest
from reluc_core.compose.quadratic import Product, completed, squares_in
from reluc_core.compose.terms import Kind, Sum, Term, Terms, literal, number, shortened
from reluc_core.errors import RelucError
from reluc_core.targets.expr import Expr, X, call, constant, nodes, variable, variables
from reluc_core.targets.syntax import formula_text

# Constants are worked out to this many bits, and have to come out sure to the second many.
_WORKING_BITS, _SURE_BITS = 2048, 128
# Fractions longer than this come from many divisions, and are shortened.
_MOST_BITS = 1024
# A product of k waves is a sum of 2^(k-1), which past this is dearer than multiplying them.
_MOST_WAVES = 4
# Completing squares takes the cube of the number of terms in them.
_MOST_COMPLETED = 24
_ROOTS = {"sqrt": Fraction(1, 2), "cbrt": Fraction(1, 3)}


class Splitter:
    """Turns formulas into sums of `terms`. The inputs are the first terms, in the order given."""

    def __init__(self, names: Sequence[str]) -> None:
        self.terms = Terms()
        self._inputs = {x: self.terms.add(Term("input", body=x)) for x in map(variable, names)}
        self._factors: dict[Term, list[Sum]] = {}

    def split(self, expr: Expr) -> Sum:
        return self._walk(expr, self._inputs)

    def condensed(self, total: Sum) -> Sum:
        """The same sum from fewer parts: squares completed, and one part for each argument."""
        total = self._completed(total, always=False)
        for argument, parts in self.terms.by_argument(total).items():
            if len(parts.weights) > 1:
                total = total - parts + self._part(self.terms.joint_body(parts), argument)
        return total

    def _completed(self, total: Sum, always: bool) -> Sum:
        """The sum with its products regrouped, if that takes fewer squares or is asked for."""
        products: list[Product] = []
        rest = []
        for index, weight in total.weights:
            term = self.terms[index]
            root = self._root(term)
            if term.kind == "product":
                products.append((weight, term.arguments[0], term.arguments[1]))
            elif root and root.direction == term.arguments[0]:
                products.append((weight, root, root))
            else:
                rest.append((index, weight))
        read = {index for _, *pair in products for side in pair for index, _ in side.weights}
        if len(products) < 2 or len(read) > _MOST_COMPLETED:
            return total
        fewer, result = completed(products, Sum(tuple(rest), total.offset))
        if not always and squares_in(fewer) >= squares_in(products):
            return total
        return sum((self._multiply(left, right) * weight for weight, left, right in fewer), result)

    def _walk(self, expr: Expr, known: Mapping[Expr, Sum]) -> Sum:
        sums = dict(known)
        for node in nodes(expr):
            if node not in sums:
                sums[node] = _tidy(self._step(node, [sums[arg] for arg in node.args]), node)
        return sums[expr]

    def _step(self, node: Expr, args: list[Sum]) -> Sum:
        op, fixed = node.op, [not arg.weights for arg in args]
        if op == "const":
            return number(float(node.value or 0))
        if op in ("add", "sub", "neg"):
            return args[0] + args[1] if op == "add" else [Sum(), *args][-2] - args[-1]
        if op == "mul" and any(fixed):
            return args[1] * args[0].offset if fixed[0] else args[0] * args[1].offset
        if op == "div" and fixed[1]:
            if not args[1].offset:
                raise RelucError(f"the divisor {formula_text(node.args[1])} is zero; change it")
            return args[0] * (1 / args[1].offset)
        if all(fixed):
            plain = call(op, *(literal(arg.offset) for arg in args))
            return _evaluated(plain if variables(node) else node)
        if op == "pow" and args[1] in (number(0), number(1)):
            return args[0] if args[1].offset else number(1)
        if len(args) == 1 or (op == "pow" and fixed[1]):
            return self._apply(op, *args)
        if part := self._one_part(op, args):
            return part
        return self._of_two(node, *args)

    def _one_part(self, op: str, args: Sequence[Sum]) -> Sum | None:
        """`op(*args)` as one part, if they are all functions of the same argument."""
        views = [self.terms.views(arg) if arg.weights else None for arg in args]
        varying = [view for view in views if view]
        if not varying:
            return _evaluated(call(op, *(literal(arg.offset) for arg in args)))
        for argument in varying[0]:
            if all(argument in view for view in varying):
                bodies = (
                    view[argument] if view else literal(arg.offset)
                    for view, arg in zip(views, args, strict=True)
                )
                return self._part(call(op, *bodies), argument)
        return None

    def _part(self, body: Expr, argument: Sum) -> Sum:
        return self.terms.add(Term("part", (argument,), body))

    def _apply(self, op: str, total: Sum, *fixed: Sum) -> Sum:
        """A function of one sum, by a cheaper identity where there is one."""
        power = _ROOTS.get(op, fixed[0].offset if fixed else Fraction(1))
        is_mixed = len(total.weights) > 1 and len(self.terms.views(total)) == 1
        if is_mixed and (op == "log" or power < 0) and (logs := self._logarithms(total)):
            joined = self._nest("logaddexp", logs)
            return joined if op == "log" else self._apply("exp", joined * power)
        # The root of a sum of squares is infinitely steep at zero, but a length is not.
        if is_mixed and 0 < power < 1:
            if power != 1 / 2 and (norm := self._norm(total, 1 / power)):
                return norm
            squares = total if self.sides(total) else self._completed(total, always=True)
            if (sides := self.sides(squares)) and len(sides) > 1:
                length = self._nest("hypot", sides)
                if power == 1 / 2 and not squares.offset:
                    return length
                total = self._part(X**2, length) + number(squares.offset)
        part = self._one_part(op, [total, *fixed])
        assert part is not None
        return part

    def _of_two(self, node: Expr, left: Sum, right: Sum, *more: Sum) -> Sum:
        match node.op:
            case "mul":
                return self._multiply(left, right)
            case "div":
                return self._divide(left, right)
            case "pow":
                return self._apply("exp", self._multiply(right, self._apply("log", left)))
            case "max":
                return self._pair("max", left, right)
            case "min":
                return self._pair("max", left * -1, right * -1) * -1
        raise RelucError(
            f"{formula_text(node)} depends on several variables in a way that does not split into "
            "functions of one; write it with max and min, or use topology bumps"
        )

    def _pair(self, kind: Kind, left: Sum, right: Sum) -> Sum:
        if kind != "hypot" and not (gap := left - right).weights:
            if kind == "max":
                return left if gap.offset > 0 else right
            return right + self._apply("softplus", gap)
        if kind == "logaddexp" and not (left.weights and right.weights):
            fixed, varying = (right, left) if left.weights else (left, right)
            return fixed + self._apply("softplus", varying - fixed)
        return self.terms.add(Term(kind, (left, right)))

    def _nest(self, kind: Kind, items: Sequence[Sum]) -> Sum:
        return _balanced(items, lambda left, right: self._pair(kind, left, right))

    def inside(self, term: Term, ops: Sequence[str]) -> Sum | None:
        """The sum u, if the term is op(u) for one of the ops."""
        if term.kind != "part" or term.body.op not in ops:
            return None
        return self._walk(term.body.args[0], {X: term.arguments[0]})

    def _logarithms(self, total: Sum) -> list[Sum] | None:
        """The u with total = Σ exp(u), if it is written so."""
        logs = []
        for index, weight in total.weights:
            exponent = self.inside(self.terms[index], ["exp"])
            if exponent is None or weight < 0:
                return None
            logs.append(exponent + _evaluated(call("log", literal(weight))))
        if total.offset < 0:
            return None
        return [*logs, _evaluated(call("log", literal(total.offset)))] if total.offset else logs

    def sides(self, total: Sum) -> list[Sum] | None:
        """The u with total = Σ u² + offset, if it is written so."""
        sides = []
        for index, weight in total.weights:
            root = self._root(self.terms[index])
            if root is None or weight < 0:
                return None
            sides.append(root * _evaluated(call("sqrt", literal(weight))).offset)
        return sides if total.offset >= 0 else None

    def _norm(self, total: Sum, power: Fraction) -> Sum | None:
        """The total's root as a tree of norms, if it is written as Σ |u|^power."""
        sides, exponent = [], literal(power)
        for index, weight in total.weights:
            term = self.terms[index]
            base = self.inside(term, ["pow"])
            if not base or weight < 0 or total.offset or term.body.args[1] is not exponent:
                return None
            if power % 2:
                size = self.terms.sole(base)
                if not (size and base.scale > 0 and (inner := self.inside(size, ["abs"]))):
                    return None
                base = inner * base.scale
            sides.append(base * _evaluated(literal(weight) ** (1 / exponent)).offset)
        return _balanced(sides, lambda *pair: self.terms.add(Term("norm", pair, exponent)))

    def _root(self, term: Term) -> Sum | None:
        """The sum whose square the term plainly is."""
        root = _square_root(term.body) if term.kind == "part" else None
        return self._walk(root, {X: term.arguments[0]}) if root else None

    def _divide(self, left: Sum, right: Sum) -> Sum:
        top, logs = self._logarithms(left * (1 / (left.scale or 1))), self._logarithms(right)
        if top and logs and len(top) == 1:
            # exp(a) / Σ exp(b) = exp(-log Σ exp(b - a)), which has no product in it.
            total = self._nest("logaddexp", [log - top[0] for log in logs])
            return self._apply("exp", total * -1) * (left.scale or 1)
        return self._multiply(left, self._apply("pow", right, number(-1)))

    def _multiply(self, left: Sum, right: Sum) -> Sum:
        """Join the factors that can be joined, then multiply the rest in pairs."""
        if not (left.weights and right.weights):
            return left * right.offset if left.weights else right * left.offset
        factors = self._factors_of(left)
        for factor in self._factors_of(right):
            for k, other in enumerate(factors):
                if joined := self._join(other, factor):
                    factors[k] = joined
                    break
            else:
                factors.append(factor)
        scale = left.scale * right.scale * math.prod(factor.scale or 1 for factor in factors)
        factors = sorted((f * (1 / (f.scale or 1)) for f in factors), key=lambda f: f.weights)
        product = _balanced(factors, self._product)
        if len(factors) > 1 and (term := self.terms.sole(product)) and product.scale == 1:
            self._factors.setdefault(term, factors)
        return product * scale

    def _factors_of(self, total: Sum) -> list[Sum]:
        """Sums whose product is the given one divided by its scale."""
        term = self.terms.sole(total)
        return list(self._factors[term]) if term in self._factors else [total * (1 / total.scale)]

    def _product(self, left: Sum, right: Sum) -> Sum:
        if not (left.weights and right.weights):
            return self._multiply(left, right)
        return self.terms.add(Term("product", (left, right)))

    def _join(self, left: Sum, right: Sum) -> Sum | None:
        """The product of two factors, if it can be had without multiplying two inputs."""
        if part := self._one_part("mul", [left, right]):
            return part
        terms = [self.terms.sole(left), self.terms.sole(right)]
        a, b = (term and self.inside(term, ["exp"]) for term in terms)
        if a and b:
            return self._apply("exp", a + b) * (left.scale * right.scale)
        waves = [self._waves(left), self._waves(right)]
        if not 0 < 2 * len(waves[0]) * len(waves[1]) <= _MOST_WAVES:
            return None
        return reduce(Sum.__add__, (self._beat(*u, *v) for u in waves[0] for v in waves[1]))

    def _waves(self, total: Sum) -> list[tuple[Fraction, str, Sum]]:
        """The amplitude, name and angle of each term, if they are all sines and cosines."""
        waves = [
            (weight, self.terms[index].body.op, angle)
            for index, weight in total.weights
            if (angle := self.inside(self.terms[index], ["sin", "cos"]))
        ]
        return waves if len(waves) == len(total.weights) and not total.offset else []

    def _beat(self, p: Fraction, f: str, a: Sum, q: Fraction, g: str, b: Sum) -> Sum:
        """p·f(a)·q·g(b) as waves of a + b and a - b."""
        op = "cos" if f == g else "sin"
        plus, minus = self._apply(op, a + b), self._apply(op, a - b)
        signs = (-1 if f == g == "sin" else 1, -1 if (f, g) == ("cos", "sin") else 1)
        return (plus * signs[0] + minus * signs[1]) * (p * q / 2)


def _balanced(items: Sequence[Sum], join: Callable[[Sum, Sum], Sum]) -> Sum:
    """Join in pairs, so that few values have to be carried and errors pass through few steps."""
    half = (len(items) + 1) // 2
    return (
        join(_balanced(items[:half], join), _balanced(items[half:], join))
        if items[1:]
        else items[0]
    )


def _square_root(body: Expr) -> Expr | None:
    """An expression whose square the body plainly is."""
    if body.op == "mul" and body.args[0] is body.args[1]:
        return body.args[0]
    power = body.args[1].value if body.op == "pow" else None
    if isinstance(power, float) and power > 0 and power % 2 == 0:
        return body.args[0] ** constant(power / 2)
    return None


@lru_cache(maxsize=256)
def _evaluated(expr: Expr) -> Sum:
    """A constant, to twice the digits of float64."""
    from reluc_core.proof.balls import ball_value, working_precision

    with working_precision(_WORKING_BITS):
        ball = ball_value(expr, None)
        if abs(ball) < math.ulp(0):
            return Sum()
        if not (abs(ball) < largest("float64") and ball.rel_accuracy_bits() >= _SURE_BITS):
            raise RelucError(
                f"{formula_text(expr)} has no value that float64 can pin down; "
                "write it as a finite number"
            )
        digits, exponent = map(int, ball.mid().man_exp())
    return number(shortened(digits * Fraction(2) ** exponent))


def _tidy(total: Sum, node: Expr) -> Sum:
    """Keep the sum's fractions finite in float64, and short."""
    numbers = [total.offset, *(weight for _, weight in total.weights)]
    if max(n.numerator.bit_length() + n.denominator.bit_length() for n in numbers) <= _MOST_BITS:
        return total
    if max(map(abs, numbers)) > largest("float64"):
        raise RelucError(f"{formula_text(node)} overflows float64; scale the formula down")
    weights = ((index, shortened(weight)) for index, weight in total.weights)
    return Sum.of(weights, shortened(total.offset))
