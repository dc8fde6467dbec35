"""Posteriors, their estimators and Bayes risks."""
