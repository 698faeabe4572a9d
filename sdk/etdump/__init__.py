"""ETDump, the record of timings and values that a runtime writes."""
