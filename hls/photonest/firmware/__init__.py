"""The HLS project: its generation from a QONNX file, and its C simulation."""
