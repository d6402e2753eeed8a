"""HTTP: the listeners, access control and the plumbing of an ASGI app."""
