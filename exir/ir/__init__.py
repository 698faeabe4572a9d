"""What every stage shares: graphs, the types and origins of their nodes, and a way to run them in PyTorch."""
