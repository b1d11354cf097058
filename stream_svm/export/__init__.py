"""A model as an ONNX graph that scores as the model does. Only this package needs `onnx`."""

from stream_svm.extras import require

require("onnx", extra="onnx", job="ONNX export")

from stream_svm.export.scoring import save_onnx  # noqa: E402

__all__ = ["save_onnx"]
