"""What a graph costs on a GPU, estimated or measured. Placement, the budget and lint ask it."""
