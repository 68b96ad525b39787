"""HAProxy: request rates in stick tables."""
