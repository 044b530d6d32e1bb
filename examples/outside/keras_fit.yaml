# The script against a copy of itself, which is the same work, and against another learning rate, which is not.
# So evenbench exits with 1.
contenders:
  - {name: original, use: keras-jax, command: python keras_fit.py}
  - {name: copy, use: keras-jax, command: python keras_fit.py}
  - {name: other-rate, use: keras-jax, command: python keras_fit.py --lr 0.002}
rounds: 3
threads: 1  # So small a model gains nothing from more.
