"""A day of synthetic traffic for each preset, and the seeded script that writes it."""
