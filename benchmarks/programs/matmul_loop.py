"""A loop of matrix products on all cores. Arguments: steps, products per step"""

import sys

import torch

from evenbench import trial

steps, products = map(int, sys.argv[1:])
left, right, result = torch.randn(3, 256, 256)
for _ in trial.steps(range(steps)):
    for _ in range(products):
        torch.mm(left, right, out=result)
