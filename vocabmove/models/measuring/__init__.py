"""Running a model on text, and what that says about it."""
