"""The task actor: one for each piece of work that a caller asked for."""
