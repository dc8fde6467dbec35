"""Moments by sampling: a simulator draws, a question tallies and answers, the engine repeats."""
