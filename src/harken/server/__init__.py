"""A recogniser over HTTP and WebSocket."""
