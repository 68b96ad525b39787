"""What a release changed, as far as two logs have the evidence for it."""
