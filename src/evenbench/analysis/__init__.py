"""Checks, verdicts and metrics: functions of records and tensors, with no side effects."""
