"""The audit's rules: a kind a file, configured by policy and run as SQL over the store."""
