"""From the bytes of access logs to a store of requests that holds no secret."""
