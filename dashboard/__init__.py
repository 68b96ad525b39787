"""The Streamlit dashboard. `app.py` starts it, and each page is a file in `views/`."""
