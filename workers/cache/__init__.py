"""Decisions about the provider's cache: markers, lifetimes, pings, padding and diagnosis."""
