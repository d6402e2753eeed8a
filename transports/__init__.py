"""Transports translate between wire formats and actors. They own no task or conversation."""
