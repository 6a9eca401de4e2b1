"""Plays recorded conversations through the real loop, on the simulator, to see their bill."""
