"""From a score to a decision at a chosen false-match rate. NumPy only."""
