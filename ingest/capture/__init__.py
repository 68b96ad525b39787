"""The step that drops secrets: fields go in, and only what rules read comes out."""
