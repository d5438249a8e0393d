"""The FPGA boards: their catalog, the resource estimate and the vendor toolchain."""
