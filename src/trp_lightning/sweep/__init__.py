"""Many jobs at once: how they share a machine, and what they add up to."""
