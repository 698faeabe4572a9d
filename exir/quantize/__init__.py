"""Stores the weights of linear layers, convolutions and embeddings as integers."""
