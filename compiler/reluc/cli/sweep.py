"""`reluc sweep`."""

import argparse
from contextlib import ExitStack
from typing import Any

from reluc.cli.common import Outcome, domain_from
from reluc.cli.options import add_target, target_from
from reluc_core.errors import RelucError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    add = parser.add_argument
    add("--pieces", nargs="+", metavar="N", help="the sizes to try (default 4 8 ... 256)")
    add("--topologies", "--topology", nargs="+", metavar="NAME", help="default: all that apply")
    add("--jobs", default=1, help="processes to use; more than one disturbs the timings")
    add("-o", "--output", metavar="FILE", help="write the rows to a .csv file")
    add("--plot", metavar="FILE", help="draw the error against size and time")


def run(args: argparse.Namespace) -> Outcome:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from reluc.arguments import read_count
    from reluc.files import staged
    from reluc.plots import check_plot
    from reluc.sweeping import sweep

    if args.output and not args.output.lower().endswith(".csv"):
        raise RelucError(f"cannot write {args.output}: the rows are CSV; end its name in .csv")
    if args.plot:
        check_plot(args.plot)
    options: dict[str, Any] = {
        name: [item for word in words for item in word.split(",") if item]
        for name in ("pieces", "topologies")
        if (words := getattr(args, name))
    }
    with ExitStack() as stack:
        wanted = [path for path in (args.output, args.plot) if path]
        drafts = dict(zip(wanted, stack.enter_context(staged(*wanted)), strict=True))
        if (jobs := read_count(args.jobs, "jobs")) > 1:
            pool = ProcessPoolExecutor(jobs, get_context("spawn"))
            options["executor"] = stack.enter_context(pool)
        result = sweep(target_from(args), domain_from(args.domain), dtype=args.dtype, **options)
        if args.output:
            result.save(drafts[args.output])
        if args.plot:
            result.plot(drafts[args.plot])
    return Outcome(str(result), result.data())
