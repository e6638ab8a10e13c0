"""What the language's own functions and methods do. Each is a handler, which takes a `Call`."""
