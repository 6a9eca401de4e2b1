"""Moves a pipeline from one wave to the next."""
