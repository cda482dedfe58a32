"""Makes the nodes that rules of several stages need."""
