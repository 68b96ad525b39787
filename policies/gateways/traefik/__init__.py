"""Traefik: `rateLimit` and `inFlightReq`."""
