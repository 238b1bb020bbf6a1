"""`reluc verify`."""

import argparse
from dataclasses import asdict

from reluc.cli.common import Outcome, add_domain, domain_from
from reluc.cli.options import add_table_options, target_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("network", help="an .onnx or .json file")
    add(
        "--against",
        dest="target",
        help="a formula, a CSV file or another network; by default, the file's recorded target",
    )
    add_domain(parser)
    add("--tol", help="the largest error allowed; by default, the file's own bound")
    add("--relative", action="store_const", const=True, help="measure the error as a share of |f|")
    add("--exhaustive", action="store_true", help="run every float16 or float32 in the domain")
    add("--seconds", help="the time limit with several inputs (default 30)")
    add_table_options(parser)


def run(args: argparse.Namespace) -> Outcome:
    from reluc.verifying import verify

    limit = {} if args.seconds is None else {"seconds": args.seconds}
    verdict = verify(
        args.network,
        args.target and target_from(args),
        domain_from(args.domain),
        args.tol,
        relative=args.relative,
        exhaustive=args.exhaustive,
        **limit,
    )
    data = asdict(verdict)
    box = data.pop("box")
    return Outcome(str(verdict), {**data, "domain": box[0] if len(box) == 1 else box}, verdict.ok)
