"""What kernels take from NumPy and SciPy, written in the traced language so that it can print."""
