"""The mean of a target that is 0 or more, so that predictions add up."""
