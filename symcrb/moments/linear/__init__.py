"""The routes that use the structure of a linear Gaussian model."""
