"""Read plain text or LaTeX as data: tokens, one grammar, and then sympy objects."""
