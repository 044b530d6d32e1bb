"""The arithmetic that a model needs, and that an accelerator can do."""
