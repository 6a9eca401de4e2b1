"""The client, pipelines and their waves, embedded mode, the command line and the dashboard."""
