"""The store: immutable Parquet segments, and a manifest that lists them."""
