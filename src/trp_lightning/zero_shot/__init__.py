"""Zero-shot metrics: scores of untrained networks."""
