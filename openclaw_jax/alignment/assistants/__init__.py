"""How coding assistants reach the engine: the OpenClaw plugin, the MCP server and commands."""
