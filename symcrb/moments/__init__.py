"""The routes that supply conditional moments: by formula, by quadrature and by sampling."""
