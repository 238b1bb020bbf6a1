"""What the subcommands share: the parser's manners, `--domain`, and the shape of a result."""

import argparse
from dataclasses import dataclass
from typing import Any, NoReturn

from reluc_core.errors import RelucError


@dataclass(frozen=True)
class Outcome:
    text: str  # the report for people
    data: dict[str, Any]  # the same for `--json`
    ok: bool = True  # False exits 1


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RelucError(f"{message}; see `{self.prog} --help`")

    def _parse_optional(self, arg_string: str) -> Any:
        # argparse takes "-inf", "-1e-3" and "-x^2" for unknown options and has no setting for it.
        if not arg_string.startswith(("--", "-o")) and arg_string != "-h":
            return None
        return super()._parse_optional(arg_string)


def add_domain(parser: argparse.ArgumentParser, flag: str = "--domain", about: str = "") -> None:
    parser.add_argument(
        flag,
        nargs="+",
        action="extend",
        metavar="END",
        help=f"{about or 'the inputs that matter'}: LOW HIGH, or NAME=LOW:HIGH for each input; "
        "an end may be inf or a formula such as 2*pi",
    )


def domain_from(words: list[str] | None) -> tuple[str, ...] | dict[str, tuple[str, ...]] | None:
    """The words after `--domain` in the shape that the API takes, which reads the numbers."""
    if words is None:
        return None
    if not any("=" in word for word in words):
        return tuple(end for word in words for end in word.split(":"))
    ranges: dict[str, tuple[str, ...]] = {}
    for word in words:
        name, _, ends = (part.strip() for part in word.partition("="))
        if ends.count(":") != 1:
            raise RelucError(f"the range {word!r} is not NAME=LOW:HIGH; write it like x=-1:1")
        if name in ranges:
            raise RelucError(f"{name} is given two ranges; give each input one")
        ranges[name] = tuple(ends.split(":"))
    return ranges
