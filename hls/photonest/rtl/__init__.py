"""The Verilog core: its generation from a bundle, its simulation and its size."""
