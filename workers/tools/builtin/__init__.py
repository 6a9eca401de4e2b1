"""The tools that Warmfront adds: recall, discovery and delegation."""
