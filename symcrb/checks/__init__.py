"""Checks that need numbers.

A declaration is refused only if it fails at every probe, since its constants may have a range
that it does not state. The values that `evaluate` is given are then checked in their turn.
"""
