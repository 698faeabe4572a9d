"""Where tensors live while a method runs."""
