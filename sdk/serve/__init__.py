"""`rushlight serve`: OpenAI's protocol over HTTP. It needs the `serve` extra."""
