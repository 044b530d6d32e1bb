"""The hooks into JAX. They are imported only after the script has imported it."""
