"""The fast software back end: the integer model, compiled by Numba for the processor at hand."""
