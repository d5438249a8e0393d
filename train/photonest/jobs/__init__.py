"""Runs independent jobs in this process, on local processes or on a Dask cluster."""
