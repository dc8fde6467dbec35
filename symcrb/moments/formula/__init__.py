"""Formulas for the mean and covariance of any statistics, given any event."""
