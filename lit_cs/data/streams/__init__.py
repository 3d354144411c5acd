"""`StreamModule`: weights, standardization and held-out scores for rows that can only be read in order."""
