"""--against: another model's metrics on the same test rows, and which of the two is better."""
