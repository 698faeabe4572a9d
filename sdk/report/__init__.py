"""Shows reports to people, in a terminal or as a web page."""
