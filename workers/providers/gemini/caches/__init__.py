"""Gemini's explicit caches, shared by all workers: choosing one, making it, and releasing it."""
