"""Calls that can wait: the choice of their tier, and their way through a batch."""
