"""The linear Gaussian model `x = A theta + sigma w`, as declared."""
