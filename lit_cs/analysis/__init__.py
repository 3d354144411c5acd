"""Tools around a trained model. What differs between kinds of target is in `views`."""
