"""The file formats as dataclasses, and one codec between them and FlatBuffers. Needs no torch."""
