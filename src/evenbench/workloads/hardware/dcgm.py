"""Read what `dcgmi diag --json` prints, in DCGM 3 and 4."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from evenbench.records.diagnoses import Diagnosis, Finding
from evenbench.system.process.tool import last_line
from evenbench.workloads import GradingError

#: The key of the report, in versions 4 and 3.
REPORT_KEYS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
#: DCGM's categories for errors of configuration, of a missing library, of other software and of its own.
SETUP_CATEGORIES = {3, 4, 8, 16}


def read_dcgm(log: str) -> Diagnosis:
    document = _document_in(log)
    report = next(document[key] for key in REPORT_KEYS if key in document)
    try:
        version = document.get("metadata", {}).get("version") or document.get("version") or report.get("version")
        findings = list(_findings(report))
        serials = list(_serials(document))
    except (AttributeError, KeyError, TypeError):
        raise GradingError("its report is not laid out as those of DCGM 3 and 4 are") from None
    if not any(finding.outcome != "skipped" for finding in findings):
        cause = " ".join(str(report.get("runtime_error") or "it skipped every test").split())
        findings.append(Finding(test="diagnostic", outcome="unknown", words=cause[:400]))
    return Diagnosis(tool=f"DCGM {version}" if version else "DCGM", findings=findings, serials=serials)


def _document_in(log: str) -> dict[str, Any]:
    for start in re.finditer(r"^\{", log, re.MULTILINE):
        with suppress(ValueError, RecursionError):
            document: dict[str, Any] = json.JSONDecoder().raw_decode(log, start.start())[0]
            if document.keys() & REPORT_KEYS:
                return document
    ending = last_line(log)[:300]
    raise GradingError(f"it printed no report of `dcgmi diag --json`. Its last line: {ending or 'none'}")


def _findings(report: dict[str, Any]) -> Iterator[Finding]:
    """Yield one for each failure of a test, or else one for the whole test."""
    for category in filter(None, report.get("test_categories", [])):
        for test in filter(None, category["tests"]):
            results = [result for result in test.get("results", []) if result]  # Version 3 has null for absent GPUs.
            summary = test.get("test_summary", {})
            failed = [result for result in results if result["status"] == "Fail"]
            if not failed and summary.get("status") == "Fail":
                failed = [summary]
            for result in failed:
                yield _failure(test["name"], result, summary)
            if not failed:
                warned = [result for result in results if result["status"] == "Warn"]
                has_run = bool(warned) or any(result["status"] == "Pass" for result in results)
                words = " ".join(_words(_warnings(result)) for result in warned)
                yield Finding(test=test["name"], outcome="pass" if has_run else "skipped", words=words)


def _failure(test: str, result: dict[str, Any], summary: dict[str, Any]) -> Finding:
    warnings = _warnings(result) or _warnings(summary)
    is_setup = bool(warnings) and all(warning.get("error_category") in SETUP_CATEGORIES for warning in warnings)
    number = result.get("entity_id", result.get("gpu_id"))
    where = "" if number is None else f" on {result.get('entity_group', 'GPU')} {number}"
    return Finding(test=f"{test}{where}", outcome="unknown" if is_setup else "fail", words=_words(warnings))


def _warnings(result: dict[str, Any]) -> list[dict[str, Any]]:
    warnings = result.get("warnings") or []
    if isinstance(warnings, str):  # Before version 3.3.
        return [{"warning": warnings}]
    return [warning for warning in warnings if warning]


def _words(warnings: list[dict[str, Any]]) -> str:
    return " ".join(" ".join(str(warning["warning"]) for warning in warnings).split())[:400]


def _serials(document: dict[str, Any]) -> Iterator[str]:
    yield from map(str, document.get("GPU Device Serials", {}).values())
    for group in document.get("entity_groups", []):
        yield from (str(entity["serial_num"]) for entity in group["entities"] if "serial_num" in entity)
