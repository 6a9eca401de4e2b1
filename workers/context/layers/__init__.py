"""The layers. Each is a pure function from a `Scene` to the edits that it proposes."""
