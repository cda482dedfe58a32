"""Reaching the sessions that other libraries make."""
