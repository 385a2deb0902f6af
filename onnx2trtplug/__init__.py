"""Replace ONNX subgraphs with TensorRT plugins."""
