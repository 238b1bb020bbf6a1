"""Running ONNX models. This is the one place that loads onnxruntime."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import onnx

from reluc_core.arrays import AnyArray
from reluc_core.errors import RelucError

Model = onnx.ModelProto | bytes | str | os.PathLike[str]
Feeds = Mapping[str, AnyArray]

# onnxruntime would print each error that it also raises.
_LOG_ONLY_FATAL = 4


@dataclass(frozen=True)
class Session:
    """A loaded model."""

    name: str  # the runtime's
    _run: Callable[[None, dict[str, AnyArray]], Any]

    def run(self, feeds: Feeds) -> list[AnyArray]:
        """The model's outputs, in order."""
        try:
            with np.errstate(all="ignore"):
                return list(self._run(None, dict(feeds)))
        except Exception as error:  # neither runtime has a base class for its errors
            raise _refusal(self.name, "run", error) from error


def session(model: Model, *, threads: int | None = None, optimize: bool = True) -> Session:
    """Load the model in onnxruntime, or in onnx.reference if onnxruntime lacks a kernel for it."""
    # The official builds send telemetry unless this is set when they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_ONLY_FATAL
    options.intra_op_num_threads = threads or 0
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else os.fspath(model)
    try:
        # Its fallback to another provider prints to standard output.
        loaded = onnxruntime.InferenceSession(
            source, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        return reference_session(model)
    except Exception as error:
        raise _refusal("onnxruntime", "load", error) from error
    return Session("onnxruntime", loaded.run)


def reference_session(model: Model) -> Session:
    """Load the model in onnx.reference, which is slow but rounds float16 after every node."""
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun
    from scipy.special import erf

    class Erf(OpRun):
        """onnx.reference's own computes in float32, whatever the tensor's type."""

        def _run(self, x: AnyArray) -> tuple[AnyArray]:
            return (np.asarray(erf(x.astype(np.float64)), x.dtype),)

    try:
        source = BytesIO(model) if isinstance(model, bytes) else model
        proto = source if isinstance(source, onnx.ModelProto) else onnx.load(source, "protobuf")
        return Session("onnx.reference", ReferenceEvaluator(proto, new_ops=[Erf]).run)
    except Exception as error:
        raise _refusal("onnx.reference", "load", error) from error


def run(model: Model, feeds: Feeds) -> list[AnyArray]:
    """Load the model and run it once."""
    return session(model).run(feeds)


def _refusal(runtime: str, action: str, error: Exception) -> RelucError:
    return RelucError(f"{runtime} cannot {action} the model: {' '.join(str(error).split())}")
