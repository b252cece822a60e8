# Our data-free metrics, on shrunken networks.
source: default
