"""What makes the checkpoints and pickles of earlier formats open, and predict what they did."""
