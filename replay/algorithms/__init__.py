"""A rate-limiting algorithm a file. `interface.py` says what each provides."""
