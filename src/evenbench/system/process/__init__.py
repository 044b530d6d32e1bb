"""Process trees that never outlive the harness."""
