"""The deep-ensemble paper's experiments on the two-level system."""

from photonest.studies.tls.procedure import run

__all__ = ["run"]
