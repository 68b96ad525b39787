"""Deciding requests as gateways do: an algorithm a file, and one engine that stacks them."""
