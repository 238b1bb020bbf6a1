"""`reluc compress`."""

import argparse

from reluc.cli.common import Outcome, add_domain, domain_from
from reluc.cli.options import add_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("network", help="an .onnx or .json file")
    add_domain(parser)
    size = parser.add_argument_group("size (with neither, only the exact passes run)").add_argument
    size("--tol", help="the farthest that any output may move")
    size("--neurons", help="the most neurons")
    add("--dtype", help="float16, float32 or float64; by default, the original's")
    add_outputs(parser)


def run(args: argparse.Namespace) -> Outcome:
    from reluc import report
    from reluc.compressing import compress
    from reluc.loading import open_network
    from reluc.saving import check_outputs, save

    check_outputs(args.output, args.form)
    original = open_network(args.network)
    domain = domain_from(args.domain)
    net = compress(original, domain, tol=args.tol, neurons=args.neurons, dtype=args.dtype)
    files = save(net, args.output, form=args.form, opset=args.opset)
    before = original.net.graph
    size = f"{before.neurons:,} neurons, {before.parameters:,} parameters"
    rows = [("original", size), *report.network_rows(net), *report.saved_rows(files)]
    if net.neurons > before.neurons:
        why = "" if before.is_relu else ", since each smooth activation takes several ReLUs"
        rows.append(("larger", f"the result has more neurons than the original{why}"))
    data = report.network_data(net, files)
    data["original"] = {"neurons": before.neurons, "parameters": before.parameters}
    return Outcome(report.aligned(rows), data)
