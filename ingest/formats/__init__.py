"""Log formats: a YAML definition each, and the user's own strings and mappings."""
