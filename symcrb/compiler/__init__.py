"""Expressions as programs: guarded kernels, quadrature rules, and source files."""
