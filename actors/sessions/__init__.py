"""The session actor: one for each conversation. It runs the agent, one turn at a time."""
