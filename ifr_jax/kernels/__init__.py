"""Fast routes to what the layers and losses define. Each has a plain twin for accelerators."""
