"""Numbers and arrays as C text."""

import numpy as np

from reluc_core.arrays import AnyArray
from reluc_exporters.source import digits, wrapped

Words = dict[str, object]
"""What every template may name: name, real, bits, inputs and outputs."""


def real_type(dtype: str) -> str:
    return "double" if dtype == "float64" else "float"


def literals(values: AnyArray) -> list[str]:
    words = digits(values)
    return [f"{word}f" for word in words] if values.dtype == np.float32 else words


def arrays(words: Words, **named: AnyArray) -> str:
    """Constant arrays. Indices are 32-bit, the narrowest that processors gather with."""
    return "".join(
        f"static const {words['real'] if values.dtype.kind == 'f' else 'int32_t'} "
        f"{words['name']}_{role}[{len(values)}] = {{\n"
        f"    {wrapped(literals(values), ', ', '    ')}\n}};\n"
        for role, values in named.items()
    )
