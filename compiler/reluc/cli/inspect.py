"""`reluc inspect`."""

import argparse
import math
import sys
from dataclasses import asdict

from reluc.cli.common import Outcome, add_domain, domain_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("network", help="an .onnx or .json file")
    add_domain(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the function and each layer's neurons")


def run(args: argparse.Namespace) -> Outcome:
    from reluc.inspecting import inspect
    from reluc.report import network_data

    found = inspect(args.network, domain_from(args.domain), plot=args.plot)
    vast = (found.piece_bound or 0) > sys.float_info.max
    data = network_data(found.net) | {
        "inputs": found.net.graph.inputs,
        "outputs": found.net.graph.outputs,
        "pieces": found.pieces,
        "piece_bound": math.inf if vast else found.piece_bound,
        "dead": found.dead,
        "always_on": found.always_on,
        "layers": [asdict(layer) for layer in found.layers],
    }
    return Outcome(str(found), data)
