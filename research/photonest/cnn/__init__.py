"""The published convolutional network: architecture, training, quantization and firmware."""
