"""The `reluc` command.

Each subcommand is a module with `add_arguments(parser)` and `run(args) -> Outcome`. It imports
the compiler inside `run`, so that help and usage errors come at once.
"""

import json
import math
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import reluc
from reluc.cli.common import Outcome, Parser
from reluc.cli.progress import progress_on_terminal
from reluc_core.errors import CheckFailed, RelucError

_COMMANDS = {
    "compile": "compile a formula, table or network to a ReLU network",
    "verify": "prove how far a network is from a function",
    "compress": "rebuild a network with fewer neurons",
    "rewrite": "replace the smooth activations of an ONNX model with ReLUs",
    "sweep": "tabulate error against size for each topology",
    "inspect": "describe a network's layers, pieces and idle neurons",
}
_NO_MEMORY = "there is not enough memory for this request; ask for a smaller one, or free some"


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0 on success, 1 when a check fails and 2 when the input is refused."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        args = _parser(words).parse_args(words)
        from reluc_core.fit.machine import quick_start

        with quick_start(), progress_on_terminal():
            outcome = args.run(args)
        _report(_json_text(outcome) if args.json else outcome.text)
    except (RelucError, MemoryError) as refusal:
        message = _NO_MEMORY if isinstance(refusal, MemoryError) else str(refusal)
        print(f"reluc: {message}", file=sys.stderr)
        if "--json" in words:
            print(json.dumps({"ok": False, "message": message}))
        return 1 if isinstance(refusal, CheckFailed) else 2
    except KeyboardInterrupt:
        print("reluc: interrupted", file=sys.stderr)
        return 130
    return 0 if outcome.ok else 1


def _report(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Python would try again on exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` may stop early.
        if not isinstance(error, BrokenPipeError):
            raise RelucError(
                f"cannot print the report: {error.strerror}; send it elsewhere"
            ) from None


def _parser(words: Sequence[str]) -> Parser:
    parser = Parser(prog="reluc", description=reluc.__doc__)
    parser.add_argument("--version", action="version", version=f"reluc {reluc.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in words[:1]:
            module = import_module(f"reluc.cli.{name}")
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print one JSON object")
            command.set_defaults(run=module.run)
    return parser


def _json_text(outcome: Outcome) -> str:
    return json.dumps(_plain({"ok": outcome.ok, **outcome.data}), allow_nan=False)


def _plain(value: Any) -> Any:
    """The value in JSON's own types, which have no infinity: that becomes "inf" or "-inf"."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
