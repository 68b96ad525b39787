"""What pages draw with.

Text from a log goes only through `markup.tag`, into a select box, or into an escaped figure. Nearly
every other Streamlit element renders Markdown, which would let a log make the browser fetch a URL.
"""
