"""Sizes past which reluc refuses at once. `docs/limits.md` lists them for users."""

MAX_PIECES = 10**6
MAX_FORMULA_LENGTH = 10_000
MAX_FORMULA_DEPTH = 100
MAX_EXTRACTED_PIECES = 10**7
MAX_BUMP_UNITS = 10**6
MAX_ONNX_BYTES = 2**31 - 1
MAX_TRACED_VALUES = 5 * 10**7
