"""How sparse a signal or a correlation matrix is, estimated from data."""
