"""`reluc compile`."""

import argparse
from contextlib import ExitStack
from typing import Any

from reluc.cli.common import Outcome, domain_from
from reluc.cli.options import add_outputs, add_target, target_from
from reluc_core.errors import RelucError

_PASSED_ON = (
    *("pieces", "tol", "neurons", "relative", "side", "keep_range", "monotone", "through"),
    *("method", "topology", "width", "optimize", "dtype", "outside", "lipschitz", "seed"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    size = parser.add_argument_group("size (give one)").add_argument
    size("--tol", help="the largest error allowed in the exported file")
    size("--pieces", help="the most straight pieces")
    size("--neurons", help="the most neurons")

    fit = parser.add_argument_group("fit").add_argument
    fit("--relative", action="store_true", help="measure the error as a share of |f|")
    fit("--side", help="stay above or below f")
    fit("--keep-range", action="store_true", help="stay within the values that f takes")
    fit("--monotone", action="store_true", help="never fall, or never rise")
    fit("--through", nargs="+", action="extend", default=[], metavar="X", help="equal f here")
    fit("--method", default="auto", help="auto, or paper for Liu and Liang's Algorithm 1")

    network = parser.add_argument_group("network").add_argument
    network(
        "--topology",
        default="auto",
        help="auto (the default), compact, sawtooth, fixed-depth, fixed-width, shallow, "
        "resnet, bumps or barron",
    )
    network("--width", help="the most neurons in a layer of fixed-width")
    network("--no-optimize", dest="optimize", action="store_false", help="run no passes")
    network("--outside", default="clamp", help="past the domain: clamp (the default) or extend")
    network("--lipschitz", help="the target's Lipschitz constant, for bumps")
    network("--seed", help="the random seed, for barron")

    add_outputs(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the fit and its error")


def run(args: argparse.Namespace) -> Outcome:
    from reluc import plots, report
    from reluc.compiling import compile
    from reluc.files import staged
    from reluc.saving import check_outputs, save

    check_outputs(args.output, args.form)
    if args.plot:
        plots.check_plot(args.plot)
    options = {name: getattr(args, name) for name in _PASSED_ON}
    target, domain = target_from(args), domain_from(args.domain)
    _refuse_oversized(args, target, domain)
    net = compile(target, domain, **options)
    # The picture appears only if the other files do.
    with ExitStack() as together:
        if args.plot:
            if net.fit is None:
                raise RelucError("--plot draws a fit in one input, and here is none; drop it")
            plots.plot_fit(net.fit, *together.enter_context(staged(args.plot)))
        files = save(net, args.output, form=args.form, opset=args.opset) if args.output else []
    rows = report.network_rows(net) + report.saved_rows(files)
    if args.plot:
        rows.append(("drew", args.plot))
    return Outcome(report.aligned(rows), report.network_data(net, files))


def _refuse_oversized(args: argparse.Namespace, target: Any, domain: Any) -> None:
    """The paper's fixed-depth network is the one whose file grows as the square of its pieces.

    It is quick to fit and slow to bound, so its size is checked in between.
    """
    papers = not args.optimize and args.topology in ("auto", "fixed-depth") and not args.width
    dense = args.form != "table" and any(path.lower().endswith(".onnx") for path in args.output)
    if (
        papers
        and dense
        and not isinstance(domain, dict)
        and (args.pieces is None) != (args.tol is None)
    ):
        from reluc.compiling import approximate
        from reluc_core.arrays import read_dtype
        from reluc_core.topologies.paper import fixed_depth
        from reluc_exporters.onnx.layers import require_room

        fit = approximate(target, domain, pieces=args.pieces, tol=args.tol, relative=args.relative)
        require_room(fixed_depth(fit.polyline()), read_dtype(args.dtype))
