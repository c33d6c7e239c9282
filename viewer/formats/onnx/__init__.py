"""ONNX models. Only the worker process imports the `onnx` package."""
