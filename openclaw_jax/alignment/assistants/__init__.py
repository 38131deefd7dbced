"""How coding assistants reach the engine: the OpenClaw plugin and the MCP server."""
