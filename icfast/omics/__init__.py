"""Many features at once: testing each, and selecting among them."""
