"""Peers and helpers that the tests share."""
