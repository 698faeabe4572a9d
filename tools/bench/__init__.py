"""tools/dev bench: races rushlight against other engines. docs/benchmarks.md gives the method."""
