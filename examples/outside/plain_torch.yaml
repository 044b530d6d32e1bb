# The script against a copy of itself, which is the same work, and against another learning rate, which is not.
# So evenbench exits with 1.
contenders:
  - {name: original, use: torch, command: python plain_torch.py}
  - {name: copy, use: torch, command: python plain_torch.py}
  - {name: other-rate, use: torch, command: python plain_torch.py --lr 0.1}
rounds: 3
threads: 1  # So small a model gains nothing from more.
