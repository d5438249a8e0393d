"""The ULX3S board: a serial shell around the compact core, the open toolchain, and programming."""
