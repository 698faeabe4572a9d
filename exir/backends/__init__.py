"""What a file may hold, and the rewrites that get a graph there."""
