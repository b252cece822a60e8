"""Other predictors, behind the same interface. None is on the default path."""
