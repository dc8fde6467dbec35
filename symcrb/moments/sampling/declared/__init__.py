"""The simulator of a declared problem: its own densities, score, regions and estimators."""
