"""What a run tells its user: files, the terminal summary, pictures and W&B."""
