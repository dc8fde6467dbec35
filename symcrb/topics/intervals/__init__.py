"""Confidence intervals after selection, and worst cases over a parameter's range."""
