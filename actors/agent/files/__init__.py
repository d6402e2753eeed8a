"""The workspace, and the tools that work in it."""
