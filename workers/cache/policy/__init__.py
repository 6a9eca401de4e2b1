"""Pure decisions about the cache: markers, lifetimes, padding and diagnosis."""
