"""Policies, and all that is done with them: the replay, the what-if questions and the audit."""
