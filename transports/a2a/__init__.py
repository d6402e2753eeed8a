"""The Agent2Agent protocol, versions 0.2, 0.3 and 1.0."""
