"""`serve`: one model behind OpenAI's HTTP interface, a WebSocket and the Wyoming protocol."""
