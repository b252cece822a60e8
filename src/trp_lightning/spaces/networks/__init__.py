"""The real torch networks of the search spaces."""
