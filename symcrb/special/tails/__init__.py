"""What the gamma, beta, count and Marcum functions share."""
