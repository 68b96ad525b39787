"""Naming each request's route: by an OpenAPI file, by a baseline, or by learning from the log."""
