"""The deep-ensemble paper's comparison with ABC on the optomechanical system."""

from photonest.studies.optomech.procedure import run

__all__ = ["run"]
