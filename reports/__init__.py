"""From results to text, JSON, SARIF, JUnit, Markdown, HTML and figures."""
