"""The options that several subcommands take."""

import argparse
from typing import Any

from reluc.cli.common import add_domain
from reluc_core.errors import RelucError


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", help='a formula such as "exp(-x)*sin(x)", a name such as gelu, or a file'
    )
    add_domain(parser)
    parser.add_argument(
        "--dtype", default="float32", help="float16, float32 (the default) or float64"
    )
    add_table_options(parser)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    table = parser.add_argument_group("a CSV target")
    table.add_argument("--columns", nargs=2, metavar=("X", "Y"), help="by name, or number from 1")
    table.add_argument("--decimal", metavar="MARK", help='"." or ",", for numbers such as 1,234')


def add_outputs(parser: argparse.ArgumentParser) -> None:
    output = parser.add_argument_group("output").add_argument
    output(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="a .onnx, .json, .py or .h file to write; may be repeated",
    )
    output("--form", help="chain (the default), elementwise, pointwise or table")
    output("--opset", type=int, help="the ONNX opset (default 13)")


def target_from(args: argparse.Namespace) -> Any:
    from reluc.targets import is_file_name, read_table

    if args.columns is None and args.decimal is None:
        return args.target
    if not is_file_name(args.target):
        raise RelucError(f"--columns and --decimal are for CSV files, not {args.target}; drop them")
    return read_table(args.target, args.columns, decimal=args.decimal)
