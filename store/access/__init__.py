"""Who may call, and who read what: keys, user tokens, sessions, MCP tokens and the access log."""
