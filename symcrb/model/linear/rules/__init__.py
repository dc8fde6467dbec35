"""The named selection rules, one to a file."""
