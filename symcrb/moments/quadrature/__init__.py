"""Numbers for formulas, with quadrature for the moments that have no closed form."""
