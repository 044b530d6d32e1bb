"""Gives `trial` a clock that only the script moves, so that what was on it can be told exactly."""

import time

from evenbench import trial

STEP_S, CHORE_S = 0.001, 1.0
now = 0.0
trial.perf_counter = lambda: now


def step(*_, **__):
    global now
    now += STEP_S
    time.sleep(STEP_S)  # The harness refuses a step that claims more time than has passed.


def chore(*_, **__):
    global now
    now += CHORE_S
