"""What all the runs of one worker share, and its background work."""
