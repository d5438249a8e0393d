"""Incremental estimation from delays. `estimator` and its imports need only NumPy."""
