"""Scores that take a weight for each row, and count each row once however many devices there are."""
