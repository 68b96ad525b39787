"""Envoy: the local rate limit filter, and the rate limit service."""
