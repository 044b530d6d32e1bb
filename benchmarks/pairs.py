"""Checks variants of a training script against the script itself, with one study for each script."""

from dataclasses import dataclass, field

from common import command, run

TWO_RANKS = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2"


@dataclass
class Variant:
    """One contender: its group's program, with its name as the argument."""

    name: str
    #: Keys of the contender that differ from its group's.
    keys: dict = field(default_factory=dict, kw_only=True)
    launcher: str | None = field(default=None, kw_only=True)


@dataclass
class Group:
    name: str
    program: str
    use: str
    variants: list
    launcher: str = "python"

    def contender(self, variant):
        launcher = variant.launcher or self.launcher
        line = launcher + command(f"programs/{self.program}", variant.name, python="python").removeprefix("python")
        keys = {"name": variant.name, "use": self.use, "command": line, "threads": 1}
        if launcher == TWO_RANKS:
            keys["env"] = {"GLOO_SOCKET_IFNAME": "lo"}
        return keys | variant.keys


def names_of(group, variant):
    return {group.name, variant.name, f"{group.name}/{variant.name}"}


def refuse_unknown(groups, only):
    known = {name for group in groups for variant in group.variants for name in names_of(group, variant)}
    if unknown := sorted(set(only) - known):
        choices = ", ".join(sorted(name for name in known if "/" not in name))
        raise SystemExit(f"No group or case is called {', '.join(unknown)}. Give GROUP, CASE or GROUP/CASE: {choices}")


def checked(groups, only=(), seed=42):
    """Yield each chosen variant's full name, the variant and its check, as each group's study ends."""
    for group in groups:
        variants = [variant for variant in group.variants if not only or names_of(group, variant) & set(only)]
        if not variants:
            continue
        contenders = [group.contender(variant) for variant in [Variant("baseline"), *variants]]
        rows = {row["contender"]: row for row in run({"contenders": contenders, "seed": seed}, rounds=0).results}
        for variant in variants:
            yield f"{group.name}/{variant.name}", variant, check_of(rows[variant.name])


def check_of(row):
    """A row's check, where a contender that did not run to its end counts as `failed`."""
    check = dict.fromkeys(["status", "by", "cause", "step", "agreement", "hint"]) | (row["check"] or {})
    if row["status"] != "ok" and check["status"] != "different":
        return check | {"status": "failed", "hint": row["reason"]}
    return check | {"status": check["status"] or "unchecked"}


def line(mark, name, check):
    status, by, cause, step, agreement = (check[key] or "-" for key in ("status", "by", "cause", "step", "agreement"))
    hint = " ".join((check["hint"] or "").split())
    return f"{mark}  {name:40} {status:9} {by:8} {cause:15} step {step:<4} {agreement:9} {hint}".rstrip()
