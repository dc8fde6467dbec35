"""Matrix expressions that stay matrices: their calculus, and their values by linear algebra."""
