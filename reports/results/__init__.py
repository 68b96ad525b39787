"""What commands print as JSON and the Python API returns. A result holds no open store."""
