"""Questions about a store, and results as text, JSON, SARIF, JUnit, Markdown, HTML and figures."""
