"""Carries out edits of the prompt, with the summaries that they need."""
