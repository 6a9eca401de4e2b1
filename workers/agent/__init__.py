"""One run of one agent: the loop, its model calls and its log."""
