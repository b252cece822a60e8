"""Clock time and peak memory of each feature, through Python and the command line."""
