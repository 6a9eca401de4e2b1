"""The Python API: the client, and its handles on jobs and sessions."""
