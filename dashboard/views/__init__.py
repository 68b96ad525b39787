"""A page a file. Pages draw what the library returns, and compute nothing."""
