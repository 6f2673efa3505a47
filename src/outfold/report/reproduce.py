"""A recorded study, as the command or the Python that runs it again."""

import json
import re
from typing import Any

from outfold.options.command import spell_command
from outfold.report.command_text import wrap_command
from outfold.report.record import Record, run_time

_TYPEABLE_NAME = re.compile(r"[^~:`(\s]([^~:`(]*[^~:`(\s])?")


def reproduction(record: Record) -> str:
    """Return the command, or else the Python, that repeats the study."""
    objects = record["python_models"] or record["python_options"] or record["y"]
    models = record["models"].items()
    typeable = all(name == text or _TYPEABLE_NAME.fullmatch(name) for name, text in models)
    path = record["data"]["path"]
    return _command(record, path) if path and typeable and not objects else _python(record)


def _options(record: Record) -> dict[str, Any]:
    partitioned = record["data"]["sha256"] is None
    return record["options"] | ({"dask": "local"} if partitioned else {})


def _command(record: Record, path: str) -> str:
    models = (
        text if name == text else f"{name}: {text}" for name, text in record["models"].items()
    )
    return wrap_command(spell_command(path, _options(record), models))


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
