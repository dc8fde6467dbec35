"""Declarations, read into plain real symbols and checked."""

from symcrb.model.complex_normal import ComplexNormal
from symcrb.model.sample import Sample
from symcrb.model.selection import otherwise
from symcrb.model.vectors import ComplexGaussianVector, GaussianVector

__all__ = ["ComplexGaussianVector", "ComplexNormal", "GaussianVector", "Sample", "otherwise"]
