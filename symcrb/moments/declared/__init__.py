"""Problems that are declared by their densities and their regions."""
