"""Checks that need numbers.

A model is judged at the values that `evaluate` is given. Its declaration is refused only for a
fault that no values could mend, since its constants may have a range that it does not state.
"""
