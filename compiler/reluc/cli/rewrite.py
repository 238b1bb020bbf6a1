"""`reluc rewrite`."""

import argparse

from reluc.cli.common import Outcome, add_domain, domain_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="an ONNX file")
    add("-o", "--output", required=True, help="the .onnx file to write")
    add("--tol", help="the largest error of each activation (default: 1e-3; more in 16 bits)")
    add("--output-tol", help="in place of --tol: how far any output of a dense network may move")
    add("--form", help="elementwise (default), chain, pointwise or table")
    for flag, about in (("--keep", "to leave alone"), ("--only", "to replace, if not all")):
        text = f"operators or activations {about}, such as Tanh or gelu"
        add(flag, nargs="+", action="extend", metavar="NAME", help=text)
    add("--clip", action="store_true", help="turn Clip into ReLUs too")
    add_domain(parser, about="the range of the model's inputs")
    add_domain(parser, "--range", "the values that enter Exp, Sqrt and the like")
    for flag, about in (
        ("--calibration", "from which to take those ranges"),
        ("--inputs", "on which to compare the two models (default: generated ones)"),
    ):
        add(flag, nargs="+", action="extend", metavar="FILE", help=f".npy or .npz inputs {about}")


def run(args: argparse.Namespace) -> Outcome:
    from reluc.rewriting import rewrite

    report = rewrite(
        args.model,
        args.output,
        tol=args.tol,
        form=args.form,
        output_tol=args.output_tol,
        keep=args.keep,
        only=args.only,
        clip=args.clip,
        domain=domain_from(args.domain),
        range=domain_from(args.range),
        calibration=args.calibration,
        inputs=args.inputs,
    )
    return Outcome(str(report), report.data())
