"""The built-in terms of the training loss."""
