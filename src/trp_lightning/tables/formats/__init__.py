"""One module for each format, with ``matches_format(parser)`` and ``read_runs(parser)``."""
