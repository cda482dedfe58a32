"""Measuring models: where their time goes, and how much accuracy they lose."""
