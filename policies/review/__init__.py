"""The figures of an operations review. Every result is bounded, whatever the size of the log."""
