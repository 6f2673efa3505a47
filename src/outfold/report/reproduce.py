"""How a report tells a reviewer to repeat a study, and to check that the rerun is the same."""

from dataclasses import replace
from datetime import datetime

from outfold.display.text import wrap_command
from outfold.study.record import StudyRecord, recorded_spec
from outfold.study.spec import as_command, as_template, has_command
from outfold.summary.schema import Summary


def reproduction(record: StudyRecord) -> str:
    """Return the command, or else the Python, that repeats the study."""
    spec = recorded_spec(record)
    return wrap_command(as_command(spec)) if has_command(spec) else as_template(spec)


def settling_command(summary: Summary, record: StudyRecord, indent: str = "") -> str | None:
    """Return the command that settles a suspected leak, if there is one that a shell can spell."""
    spec, leak = recorded_spec(record), summary.get("suspected_leak")
    if leak is None or not has_command(spec):
        return None
    if "standard_models" in summary and spec.y is None:  # As the user typed it.
        spec = replace(spec, models=[], y=summary["roles"]["response"])
    return wrap_command(as_command(spec.with_options(**leak["options"]), leak["command"]), indent)


def run_time(record: StudyRecord) -> str:
    """Return when the study ran, for people to read."""
    return f"{datetime.fromisoformat(record['created']):%Y-%m-%d %H:%M:%S} UTC"


def provenance(record: StudyRecord) -> dict[str, str]:
    """Return the facts by which a reviewer can tell that a rerun is the same."""
    data = record["data"]
    facts = {
        "Data": f"{data['path'] or 'A table in Python'}: {data['rows']:,} rows, "
        f"{data['columns']:,} columns",
        "SHA-256 of the file": data["file_sha256"],
        "SHA-256 of its values": data["sha256"],
        "Run": run_time(record),
        "Versions": ", ".join(f"{name} {number}" for name, number in record["versions"].items()),
    }
    return {title: fact for title, fact in facts.items() if fact}
