"""tools/dev demo: export.py is the side with torch, and run.py the side without."""
