"""Checking requests against a policy's rules, and saying what could not be checked."""
