"""The moments of a problem that is declared by its densities and its regions."""
