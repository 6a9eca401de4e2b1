"""Pure reasoning about a pipeline: its order, its templates and what its prompts share."""
