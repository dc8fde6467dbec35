"""The theory around the bound, for the same declarations."""
