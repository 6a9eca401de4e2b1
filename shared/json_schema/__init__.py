"""Checking and mending values against a JSON Schema."""
