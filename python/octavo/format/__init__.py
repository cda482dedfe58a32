"""The saved format: what each operator takes, its epilogue, and how weights are packed."""
