"""onnxruntime called directly, as users call it."""

import onnxruntime


def run_file(path, x):
    """The first output of a one-input model."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]
