"""nginx: `limit_req` and `limit_conn`."""
