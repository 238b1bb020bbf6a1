"""What the NumPy and C writers share: numbers and comments as source text."""

from collections.abc import Sequence

from reluc_core.arrays import AnyArray
from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_core.limits import MAX_SOURCE_NUMBERS
from reluc_exporters.record import summary

_LINE_LENGTH = 92


def summary_comment(net: Compiled, marker: str) -> str:
    """The target, domain and error bound as line comments, which no text can break out of."""
    # Inside quotes no line ends in a backslash, and with "??" escaped C sees no trigraph.
    return "".join(
        f'{marker} {key}: "{text}"\n'.replace("??", "?\\u003f")
        for key, text in summary(net).items()
    )


def check_size(numbers: int, way_out: str = "use an .onnx or .json file") -> None:
    if numbers > MAX_SOURCE_NUMBERS:
        raise RelucError(
            f"the source file would hold {numbers:,} numbers, and the limit is "
            f"{MAX_SOURCE_NUMBERS:,}; {way_out}"
        )


def digits(values: AnyArray) -> list[str]:
    """For each number, the shortest text that its dtype reads back as the same number."""
    return list(map(str, values.ravel() if values.dtype == "float32" else values.ravel().tolist()))


def wrapped(words: Sequence[str], separator: str, indent: str) -> str:
    """The words joined, on as many lines as they need."""
    step = max(1, (_LINE_LENGTH - len(indent)) // (max(map(len, words)) + len(separator)))
    lines = (separator.join(words[k : k + step]) for k in range(0, len(words), step))
    return f"{separator.rstrip()}\n{indent}".join(lines)
