"""A recorded study, as the command or the Python that runs it again."""

import json
import re
from collections.abc import Mapping
from typing import Any

from outfold.options.command import spell_command
from outfold.report.command_text import wrap_command
from outfold.report.record import Record, run_time
from outfold.study.schema import Summary

_TYPEABLE_NAME = re.compile(r"[^~:`(\s]([^~:`(]*[^~:`(\s])?")


def reproduction(record: Record) -> str:
    """Return the command, or else the Python, that repeats the study."""
    command = _command(record, "compare", {})
    return _python(record) if command is None else wrap_command(command)


def settling_command(summary: Summary, record: Record, indent: str = "") -> str | None:
    """Return the command that settles a suspected leak, if there is one that a shell can spell."""
    if (leak := summary.get("suspected_leak")) is None:
        return None
    command = _command(record, leak["command"], leak["options"])
    return None if command is None else wrap_command(command, indent)


def _options(record: Record) -> dict[str, Any]:
    partitioned = record["data"]["sha256"] is None
    return record["options"] | ({"dask": "local"} if partitioned else {})


def _command(record: Record, verb: str, added: Mapping[str, Any]) -> str | None:
    path = record["data"]["path"]
    if path is None or record["python_models"] or record["python_options"]:
        return None
    models = []
    for name, text in record["models"].items():
        if name != text and not _TYPEABLE_NAME.fullmatch(name):
            return None
        models.append(text if name == text else f"{name}: {text}")
    response = {"response": record["y"]} if record["y"] else {}
    return spell_command(path, {**response, **_options(record), **added}, models, verb)


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else repr(value)


def _python(record: Record) -> str:
    def line(start: str, value: Any, is_object: bool) -> str:
        return f"{start}...,  # {value}" if is_object else f"{start}{_literal(value)},"

    data = record["data"]
    table = f"the table of {data['rows']:,} rows and {data['columns']:,} columns"
    keywords = ({"y": record["y"]} if record["y"] else {}) | _options(record)
    arguments = [
        "{",
        *(
            line(f"    {_literal(name)}: ", text, name in record["python_models"])
            for name, text in record["models"].items()
        ),
        "},",
        line("", data["path"] or table, data["path"] is None),
        *(line(f"{k}=", value, k in record["python_options"]) for k, value in keywords.items()),
    ]
    return "\n".join(
        ["outfold.cross_validate(", *(f"    {argument}" for argument in arguments), ")"]
    )


def provenance(record: Record) -> dict[str, str]:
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
