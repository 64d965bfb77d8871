"""The ONNX importer. Only `reader` needs the onnx package."""
