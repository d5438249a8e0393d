"""The fixed-point servo of a board: its settings, and the reference that its Verilog equals."""
