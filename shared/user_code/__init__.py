"""Runs what users write, alike in a client and in a worker: event loops, resources and hooks."""
