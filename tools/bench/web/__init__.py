"""Races the npm package against onnxruntime-web, in Chromium."""
