"""The input sizes for which a graph is the model."""
