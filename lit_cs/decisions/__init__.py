"""From scores to probabilities, and from those to decisions. `lit_cs.model` offers the public classes."""
