"""How coding assistants reach the engine: hooks, the MCP server and a file of instructions."""
