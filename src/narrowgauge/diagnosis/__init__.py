"""Finding the nodes at which an engine parts from its graph, and a type that mends them."""
