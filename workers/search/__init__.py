"""Ranking text by its words and its meaning, for finding tools and for `recall`."""
