"""What is traced in the place of code that torch can't trace."""
