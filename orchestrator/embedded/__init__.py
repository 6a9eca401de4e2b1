"""The Redis and the worker that a client runs for itself."""
