"""Which definitions the model is shown, and how it finds the rest."""
