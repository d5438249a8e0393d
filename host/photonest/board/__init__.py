"""The board side: the hardware interface and the PYNQ driver. Needs NumPy alone."""
