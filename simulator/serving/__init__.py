"""What serving any provider involves: HTTP, errors, rate limits, batches and lapsing caches."""
