"""The study: its log of trials, the loop that fills it, and the budget that ends it."""
