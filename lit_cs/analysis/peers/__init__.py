"""--peers: each learner's own metrics, under the model's costs and rule, beside its share in the blend."""
