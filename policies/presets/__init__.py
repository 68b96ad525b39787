"""The built-in policies. Each is a plain file that a user could have written."""
