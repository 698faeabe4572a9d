"""Reads models as their own libraries store them. All of this needs torch."""
