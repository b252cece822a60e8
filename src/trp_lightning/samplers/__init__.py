"""What to train next: samplers turn a posterior into proposals from a pool of candidates."""
