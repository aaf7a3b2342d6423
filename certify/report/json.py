"""The report for programs. Within a schema number, fields are added and never changed."""

from __future__ import annotations

import json
from dataclasses import asdict

from certify import __version__
from certify.diagnostics.costs import AccessCost, Costs
from certify.diagnostics.verdicts import Finding, PropertyResult, Witness
from certify.report import contracts
from certify.report.changes import EFFECTS, Amendment, Changes
from certify.report.model import Entry, Report
from certify.spec.span import Span

SCHEMA = 1
Fields = dict[str, object]


def render(report: Report) -> str:
    document = {
        "schema": SCHEMA,
        "version": __version__,
        "kernels": [_kernel(entry) for entry in report.entries],
        "errors": [finding_fields(Finding(error.message, error.span, hint=error.hint)) for error in report.errors],
        "unchecked": [{"name": name, "file": file} for file, names in report.unchecked.items() for name in names],
        **_present(changes=report.changes and _changes(report.changes)),
    }
    return json.dumps(document, indent=2) + "\n"


def _changes(changes: Changes) -> Fields:
    kernels = [
        {
            "name": change.name,
            "file": change.file,
            **_present(formerly=change.formerly and asdict(change.formerly)),
            "before": change.before,
            "after": change.after,
            "properties": [asdict(shift) for shift in change.shifts],
            "contract": [_amendment(amendment) for amendment in change.amendments],
        }
        for change in changes
    ]
    counts: Fields = {effect: changes.count(effect) for effect in EFFECTS}
    return {"baseline": changes.baseline, **counts, "gaps": changes.gaps, "kernels": kernels}


def _amendment(amendment: Amendment) -> Fields:
    sides = _present(before=amendment.before, after=amendment.after, sizes=dict(amendment.sizes or {}))
    return {"effect": amendment.effect, "message": amendment.message, **_place(amendment.span), **sides}


def _kernel(entry: Entry) -> Fields:
    result = entry.result
    return {
        "name": result.name,
        "file": result.file,
        "bundled": entry.bundled,
        **_present(target=entry.target),
        "verdict": result.verdict,
        "seconds": round(result.seconds, 3),
        **_present(cached=entry.cached),
        **_present(contract=entry.contract and contracts.fields(entry.contract)),
        "assumptions": result.assumptions,
        "properties": [_property(prop) for prop in result.properties],
        "warnings": [finding_fields(warning) for warning in result.warnings],
        **_present(suggestions=result.suggestions),
        **_present(costs=entry.costs and _costs(entry.costs)),
    }


def _costs(costs: Costs) -> Fields:
    o = costs.occupancy
    return {
        "sizes": dict(costs.sizes),
        "remarks": [finding_fields(remark) for remark in costs.remarks],
        **_present(
            accesses=[_access(access) for access in costs.accesses],
            occupancy=o and {**asdict(o), "blocks": o.blocks, "limited_by": o.limited_by},
            problem=costs.problem,
        ),
    }


def _access(access: AccessCost) -> Fields:
    figures = {"requests": access.requests, "cost": access.cost, "fewest": access.fewest}
    return {
        **_place(access.span),
        **{name: getattr(access, name) for name in ("space", "kind", "buffer", "width", "unit")},
        **{name: value and round(value, 3) for name, value in figures.items()},
        **_present(caveat=access.caveat),
    }


def _property(prop: PropertyResult) -> Fields:
    return {
        "name": prop.name,
        "verdict": prop.verdict,
        **_present(qualifier=prop.qualifier),
        "method": prop.method,
        "findings": [finding_fields(finding) for finding in prop.findings],
    }


def finding_fields(finding: Finding) -> Fields:
    return {
        "message": finding.message,
        **_place(finding.span),
        **_present(
            witness=finding.witness and _witness(finding.witness),
            notes=[{"message": note.message, **_place(note.span)} for note in finding.notes],
            hint=finding.hint,
        ),
    }


def _place(span: Span) -> Fields:
    via = _present(column=span.column, via=span.via and _place(span.via))
    return {"file": span.file or None, "line": span.line or None, **via}


def _witness(witness: Witness) -> Fields:
    return {
        "sizes": dict(witness.sizes),
        "threads": [asdict(thread) for thread in witness.threads],
        **_present(buffer=witness.buffer),
        **({} if witness.index is None else {"index": witness.index}),
        **_present(
            inputs=dict(witness.inputs), computed=witness.computed, expected=witness.expected, python=witness.python
        ),
    }


def _present(**fields: object) -> Fields:
    return {name: value for name, value in fields.items() if value}
