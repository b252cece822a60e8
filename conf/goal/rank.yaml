# Buy labels until the budget rule says enough, then search for the best.
extra: 10  # evaluations for that search
