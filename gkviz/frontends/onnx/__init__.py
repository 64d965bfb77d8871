"""The ONNX importer. `deferred`, `known` and the converters work without the onnx package."""
