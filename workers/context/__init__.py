"""What the model is shown: the view of a log, the layers that propose edits, and the rule."""
