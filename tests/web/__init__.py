"""Tests of the octavo-web package and of the plans that it runs."""
