"""The integer model as Brevitas layers, and its QONNX file."""
