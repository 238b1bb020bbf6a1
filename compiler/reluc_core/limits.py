"""Sizes past which reluc refuses at once. `docs/reference.md` lists them for users."""

MAX_PIECES = 10**6
MAX_FORMULA_LENGTH = 10_000
MAX_FORMULA_DEPTH = 100
MAX_EXTRACTED_PIECES = 10**7
MAX_BUMP_UNITS = 10**6
MAX_ONNX_BYTES = 2**31 - 1
MAX_TRACED_VALUES = 5 * 10**7
MAX_BARRON_UNITS = 10**5
MAX_RESNET_BLOCKS = 5000
MAX_SOURCE_NUMBERS = 2 * 10**7  # in a .py or .h file
MAX_C_STACK_BYTES = 2**20
MAX_POINTWISE_WEIGHTS = 20_000
MAX_PRUNED_VALUES = 2 * 10**7
MAX_PAPER_PIECES = 64
MAX_SINGULARITIES = 256  # removable ones, as sin(x)/x has at 0, in one formula's domain
MAX_TORCH_WEIGHTS = 5 * 10**8
