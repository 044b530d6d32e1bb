"""The same-work check: decide whether two contenders computed the same thing, and say why not.

These are the methods. Each shape's `Rules.check` chooses among them.
"""

from evenbench.records.checks import Check

#: For a contender that the study exempts.
DECLARED = Check(status="unchecked", cause="declared", hint="the study says `check: none`.")
