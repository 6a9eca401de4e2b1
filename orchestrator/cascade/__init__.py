"""Decides which items of a map a cheaper model may answer. It is pure."""
