"""The providers: their requests, replies, faults, and ways of caching."""
