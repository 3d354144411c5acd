"""What the CLI adds to every run: checkpoints, metrics.csv, results, the report, tracking and prediction files."""
