"""A problem applied to observed data: what it selects, and what can be inferred given that."""
