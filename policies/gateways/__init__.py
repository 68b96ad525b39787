"""A gateway's own config as a policy, and a changed policy as a diff of that config."""
