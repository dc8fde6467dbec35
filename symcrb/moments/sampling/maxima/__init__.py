"""The global maximum of a likelihood, for every draw of a batch, from the data alone."""
