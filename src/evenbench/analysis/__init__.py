"""From records to figures, verdicts and gates. What depends on the jobs' shape is asked of its `Rules`."""
