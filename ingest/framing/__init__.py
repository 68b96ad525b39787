"""From bytes to numbered records: lines, JSON documents, table rows and their wrappers."""
