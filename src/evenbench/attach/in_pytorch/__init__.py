"""The hooks into PyTorch. They are imported only after the script has imported it."""
