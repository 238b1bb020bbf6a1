"""Formulas to and from text. The text is parsed against an allow-list and never executed."""

import ast
import difflib
import math
import re
import sys
import warnings
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate, pairwise

from reluc_core.errors import RelucError
from reluc_core.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH
from reluc_core.targets.catalogue import ALIASES, CONSTANTS, FUNCTIONS, SHORTHANDS
from reluc_core.targets.expr import Expr, call, constant, nodes, variable
from reluc_core.targets.values import evaluate_expr

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_CALLABLE = (*FUNCTIONS, *SHORTHANDS, *ALIASES, "max", "min", "where")
_LOOKALIKES = {
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{MULTIPLICATION SIGN}": "*",
    "\N{MIDDLE DOT}": "*",
    "\N{DIVISION SIGN}": "/",
    "\N{SUPERSCRIPT TWO}": "^2",
    "\N{SUPERSCRIPT THREE}": "^3",
    "\N{GREEK SMALL LETTER PI}": "pi",
    "\N{SQUARE ROOT}": "sqrt(...)",
    "\N{INFINITY}": "inf",
    "|": "abs(...)",
}
_NUMBER = r"(?<![\w.])(?>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_MISSING_TIMES = re.compile(rf"({_NUMBER}|\))\s*(?!(?:if|else|and|or)\b)([A-Za-z]\w*|\()")
_LONGEST_QUOTE = 72
_TOO_DEEP = (
    f"the formula is nested more than {MAX_FORMULA_DEPTH} deep, which is the limit; flatten it"
)


def parse_formula(text: str, variables: Sequence[str] | None = ("x",)) -> Expr:
    """The tree of a formula. With `variables=None`, any unknown plain name is a variable."""
    return _parse(text, None if variables is None else tuple(variables))


def parse_number(text: str) -> float:
    """A number, possibly infinite or written as a formula such as `2*pi`."""
    try:
        value = float(text)
    except ValueError:
        value = float(evaluate_expr(parse_formula(text, ()), {}))
    if math.isnan(value):
        raise RelucError(f"{_quoted(text)} is not a number")
    return value


@lru_cache(maxsize=256)
def _parse(text: str, variables: tuple[str, ...] | None) -> Expr:
    if len(text) > MAX_FORMULA_LENGTH:
        raise RelucError(
            f"the formula has {len(text):,} characters, but the limit is {MAX_FORMULA_LENGTH:,}; "
            "shorten it, or give a callable"
        )
    text = " ".join(text.split())
    if not text:
        raise RelucError("the formula is empty; write one such as exp(-x)*sin(x)")
    if max(accumulate((c == "(") - (c == ")") for c in text)) > MAX_FORMULA_DEPTH:
        raise RelucError(_TOO_DEEP)
    for character in filter(_LOOKALIKES.__contains__, text):
        raise RelucError(
            f"the formula {_quoted(text)} holds {character!r}; write {_LOOKALIKES[character]}"
        )
    if text in _CALLABLE and (variables is None or (variables and text not in variables)):
        text = f"{text}({variables[0] if variables else 'x'})"
    limit = sys.getrecursionlimit()
    # To Python's parser a long flat sum is a deep tree.
    sys.setrecursionlimit(limit + len(text))
    try:
        return _Reader(text, variables).read(_python_tree(text), 0)
    finally:
        sys.setrecursionlimit(limit)


def _python_tree(text: str) -> ast.expr:
    try:
        if "#" in text:
            raise SyntaxError("# has no meaning here")
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.replace("^", "**"), mode="eval").body
    except (RecursionError, MemoryError):
        raise RelucError(_TOO_DEEP) from None
    except (SyntaxError, ValueError) as error:
        raise RelucError(f"cannot read the formula {_quoted(text)}: {_hint(text, error)}") from None


def _hint(text: str, error: Exception) -> str:
    if match := _MISSING_TIMES.search(text):
        return f"a product needs *, as in {match[1]}*{match[2]}"
    if re.search(r"(?<![<>=!])=(?!=)", text):
        return "give only the right-hand side, without ="
    return str(error.args[0]).split(". ")[0].split(";")[0]


def shortened(text: str) -> str:
    """As much of a formula as a message has room for."""
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."


def _quoted(text: str) -> str:
    return repr(shortened(text))


class _Reader:
    """Turns Python's tree into ours, refusing every kind of node that is not listed."""

    def __init__(self, text: str, variables: tuple[str, ...] | None) -> None:
        self._text = text
        self._variables = variables

    def _refusal(self, reason: str) -> RelucError:
        return RelucError(f"cannot read the formula {_quoted(self._text)}: {reason}")

    def read(self, node: ast.expr, depth: int) -> Expr:
        if depth > MAX_FORMULA_DEPTH:
            raise RelucError(_TOO_DEEP)
        # A run such as a + b*c - d leans left, and is not nesting.
        run = []
        while isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            run.append((_OPERATORS[type(node.op)], node.right))
            node = node.left
        tree = self._operand(node, depth)
        for op, right in reversed(run):
            tree = call(op, tree, self.read(right, depth + (op == "pow")))
        return tree

    def _operand(self, node: ast.expr, depth: int) -> Expr:
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                if value > sys.float_info.max:
                    raise self._refusal("it holds a number too large for float64")
                return constant(value)
            case ast.Name(id=name):
                return self._name(name)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.read(operand, depth + 1)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = self.read(operand, depth + 1)
                return constant(-inner.value) if isinstance(inner.value, float) else -inner
            case ast.IfExp(test=test, body=body, orelse=other):
                return self._call("where", [test, body, other], depth + 1)
            case ast.Compare() | ast.BoolOp():
                return self._choice(node, constant(1), constant(0), depth + 1)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return self._call(name, args, depth + 1)
            case ast.Call(func=ast.Attribute(attr=name)) | ast.Attribute(attr=name) if (
                name in _CALLABLE or name in CONSTANTS
            ):
                raise self._refusal(f"write {name} without a module's name before it")
            case ast.Call(func=ast.Constant() | ast.BinOp() | ast.Call()):
                raise self._refusal("a product needs *, as in 2*(x + 1)")
        raise self._refusal(
            "a formula holds only numbers, variables, + - * / ^, comparisons and calls such as "
            "sin(x), never code"
        )

    def _name(self, name: str) -> Expr:
        if name in (self._variables or ()):
            return variable(name)
        if name in CONSTANTS:
            return call(name)
        if name in _CALLABLE:
            raise self._refusal(f"{name} is a function; call it, as in {name}(x)")
        if name.lower() in ("inf", "infinity", "nan"):
            raise self._refusal(f"{name} is not a finite number")
        if self._variables is None:
            return variable(name)
        known = ", ".join(self._variables)
        otherwise = f"the variables are: {known}" if known else "only numbers can be used here"
        raise self._unknown(name, (*self._variables, *CONSTANTS, *_CALLABLE), otherwise)

    def _unknown(self, name: str, known: Sequence[str], otherwise: str) -> RelucError:
        nearest = difflib.get_close_matches(name.lower(), known, n=1)
        advice = f"did you mean {nearest[0]}?" if nearest else otherwise
        return self._refusal(f"{_quoted(name)} is an unknown name; {advice}")

    def _call(self, written: str, args: list[ast.expr], depth: int) -> Expr:
        if written in (*(self._variables or ("x",)), *CONSTANTS) and written not in _CALLABLE:
            raise self._refusal(f"a product needs *, as in {written}*(...)")
        if written not in _CALLABLE:
            raise self._unknown(written, _CALLABLE, f"the functions are {', '.join(FUNCTIONS)}")
        name = ALIASES.get(written, written)
        if name == "where" and len(args) == 3:
            yes, no = (self.read(arg, depth) for arg in args[1:])
            return self._choice(args[0], yes, no, depth)
        values = [self.read(arg, depth) for arg in args]
        if name in ("max", "min") and len(values) >= 2:
            return reduce(lambda a, b: call(name, a, b), values)
        if name == "log" and len(values) == 2:
            return call("log", values[0]) / call("log", values[1])
        if name in FUNCTIONS and len(values) == 1:
            return call(name, *values)
        takes = {"where": "3 arguments", "max": "2 or more arguments", "min": "2 or more arguments"}
        if shorthand := SHORTHANDS.get(name):
            most = shorthand.__code__.co_argcount
            if most - len(shorthand.__defaults__ or ()) <= len(values) <= most:
                return shorthand(*values)
            takes[name] = f"{most} argument" + "s" * (most > 1)
        raise self._refusal(f"{written} takes {takes.get(name, '1 argument')}, not {len(args)}")

    def _choice(self, test: ast.expr, yes: Expr, no: Expr, depth: int) -> Expr:
        """`yes` where the test holds and `no` elsewhere."""
        match test:
            case ast.BoolOp(op=op, values=parts):
                for part in reversed(parts):
                    tree = self._choice(part, yes, no, depth + 1)
                    yes, no = (tree, no) if isinstance(op, ast.And) else (yes, tree)
                return tree
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [self.read(side, depth) for side in (left, *rest)]
                for relation, (a, b) in zip(ops, pairwise(sides), strict=True):
                    yes = self._comparison(relation, a, b, yes, no)
                return yes
        raise self._refusal("a condition is a comparison, such as x > 0")

    def _comparison(self, relation: ast.cmpop, a: Expr, b: Expr, yes: Expr, no: Expr) -> Expr:
        if isinstance(relation, ast.Lt | ast.GtE):
            a, b = b, a
        excess = a if b is constant(0) else a - b
        if isinstance(relation, ast.Eq | ast.NotEq):
            excess = call("abs", excess)
        if isinstance(relation, ast.Gt | ast.Lt | ast.NotEq):
            return call("where", excess, yes, no)
        if isinstance(relation, ast.GtE | ast.LtE | ast.Eq):
            return call("where", excess, no, yes)
        raise self._refusal("compare with <, <=, >, >=, == or !=")


# How tightly each kind of text binds; an operand that binds less tightly needs parentheses.
_SUM, _PRODUCT, _SIGNED, _POWER, _ATOM = range(5)
_INFIX = {
    "add": (" + ", _SUM, _SUM, _PRODUCT),
    "sub": (" - ", _SUM, _SUM, _PRODUCT),
    "mul": ("*", _PRODUCT, _PRODUCT, _SIGNED),
    "div": ("/", _PRODUCT, _PRODUCT, _SIGNED),
    "pow": ("^", _POWER, _ATOM, _SIGNED),
}
# Shared nodes are written out at each use, so a small tree can have an endless text.
_LONGEST_TEXT = 10 * MAX_FORMULA_LENGTH


def formula_text(expr: Expr) -> str:
    """Text that parses back to the same function, if it is within the limits on formulas."""
    written: dict[Expr, tuple[str, int]] = {}

    def operand(node: Expr, binding: int = _SUM) -> str:
        text, own = written[node]
        return text if own >= binding else f"({text})"

    for node in nodes(expr):
        args = node.args
        if isinstance(node.value, float):
            text, own = repr(node.value).removesuffix(".0"), _SIGNED if node.value < 0 else _ATOM
        elif not args:
            text, own = node.value or node.op, _ATOM
        elif node.op in _INFIX:
            sign, own, left, right = _INFIX[node.op]
            text = operand(args[0], left) + sign + operand(args[1], right)
        elif node.op == "neg":
            text, own = "-" + operand(args[0], _POWER), _SIGNED
        else:
            first = operand(args[0]) + (" > 0" if node.op == "where" else "")
            text, own = f"{node.op}({', '.join([first, *map(operand, args[1:])])})", _ATOM
        written[node] = (text if len(text) <= _LONGEST_TEXT else "...", own)
    return operand(expr)
