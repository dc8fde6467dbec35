"""Small, fast sympy manipulations that stand in for `simplify`, `solveset` and `expand_log`."""
