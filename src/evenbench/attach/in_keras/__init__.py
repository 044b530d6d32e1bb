"""The hooks into Keras 2 and 3. They are handed the package, which may be `keras` or `tf_keras`."""
