"""Cells too rare for plain draws, sampled from inside."""
