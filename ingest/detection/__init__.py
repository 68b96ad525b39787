"""Telling a log's wrappers and format from its first records, by whether they make sense."""
