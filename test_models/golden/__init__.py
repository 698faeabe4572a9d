"""Files as each release wrote them, which every later release must read."""
