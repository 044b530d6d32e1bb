# The script against a copy of itself, which is the same work, and against another learning rate, which is not.
# So evenbench exits with 1.
contenders:
  - {name: original, use: transformers, command: python hf_trainer.py}
  - {name: copy, use: transformers, command: python hf_trainer.py}
  - {name: other-rate, use: transformers, command: python hf_trainer.py --lr 0.002}
rounds: 3
threads: 1  # So small a model gains nothing from more.
