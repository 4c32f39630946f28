"""The agents' tools, served as MCP and as plain HTTP."""
