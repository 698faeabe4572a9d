"""Tools that explain a program or a run. They need no torch."""
