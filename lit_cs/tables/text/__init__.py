"""Free text as a few scores of a linear model. What needs scikit-learn is imported only for a table that has text."""
