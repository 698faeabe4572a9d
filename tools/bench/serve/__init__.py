"""The benchmark of the server, and its soak."""
