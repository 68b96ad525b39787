"""Questions that the replay answers: what if, what changes, which limit, and which is in force."""
