"""Sufficiency, maximum likelihood and unbiased estimation, without selection."""
