"""Tools: how they are presented, found and reached."""
