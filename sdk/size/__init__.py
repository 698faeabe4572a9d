"""Where the bytes of a .pte file go."""

from rushlight.sdk.size.information import generate_model_size_information

__all__ = ["generate_model_size_information"]
