"""The reports behind the command line, each a dict that JSON can hold."""
