"""Running one agent: the loop, its context, its cache, its tools and the providers."""
