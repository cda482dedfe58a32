"""Turns a model into a plan for the octavo-web package. docs/web.md describes the format."""
