"""Trains a declared net with Keras 2, which takes the same code as Keras 3."""

from evenbench.runners.keras.nets import main

if __name__ == "__main__":
    main()
