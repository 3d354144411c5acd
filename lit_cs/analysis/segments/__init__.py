"""--by: the metrics for each segment of some columns, and which segments are worse than the rest."""
