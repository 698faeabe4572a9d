"""Small seeded models, which the build exports as fixtures for tests."""
