"""The headline benchmark: ranking, search and honesty, on built-in spaces and on other people's."""
