"""From a tool call to its committed result."""
