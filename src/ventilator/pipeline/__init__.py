"""What a run computes: train a fold, predict, ensemble, blend, score."""
