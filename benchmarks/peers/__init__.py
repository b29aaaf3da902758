"""What a good user would write in NumPy, SciPy or Numba instead. Make one faster if you can, never slower."""
