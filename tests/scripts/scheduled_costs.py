"""A loop on a made-up clock, whose steps cost what the study's settings say."""

import time

from evenbench import trial

params = trial.params
now = 0.0
trial.perf_counter = lambda: now
time.sleep(params.get("startup_s", 0))
for step in trial.steps(range(params.get("steps", 1500)), total=params.get("total")):
    seconds = params["step_s"]
    if step >= params.get("slow_from", float("inf")):
        seconds *= params["slowdown"]
    if "every" in params and (step + 1) % params["every"] == 0:
        seconds += params["pause_s"]
    if step == params.get("once_at"):
        seconds += params["pause_s"]
    time.sleep(seconds)  # The harness refuses a leg that claims longer than it waited.
    now += seconds
