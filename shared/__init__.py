"""What clients and workers agree on: definitions, stored records, settings and the store."""
