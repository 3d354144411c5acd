"""From a config to a trained task. The CLI and the estimators both go this way."""
