"""Other learners' scores, blended with the network's."""
