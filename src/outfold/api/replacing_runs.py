"""Which finished runs a study may replace unasked: those of its own data and response."""

from dataclasses import dataclass
from pathlib import Path

from outfold.api.run_folder import holds_a_run, is_edited, read_run
from outfold.errors import OutfoldError, counted, shorten
from outfold.report.output_file import ADD_OVERWRITE
from outfold.report.record import DataRecord, Record
from outfold.study.schema import Summary


@dataclass(frozen=True)
class Origin:
    """What a run is about. ``sheet`` is the one that was named, if the data is a workbook."""

    data: DataRecord
    sheet: str | None
    response: str

    @classmethod
    def of(cls, summary: Summary, record: Record) -> "Origin":
        """Return the origin of a finished run."""
        return cls(record["data"], record["options"].get("sheet"), summary["roles"]["response"])

    def has_the_data_of(self, other: "Origin") -> bool:
        """Return whether both hold the same values, or come from the same file however read."""

        def agree_in(key: str) -> bool:
            return self.data.get(key) is not None and self.data.get(key) == other.data.get(key)

        same_file = agree_in("file_sha256") and self.sheet == other.sheet
        return same_file or agree_in("sha256") or agree_in("partitions_sha256")


def check_replaceable(folder: Path, origin: Origin) -> None:
    """Refuse a folder whose finished run is of other data or another response, or was edited."""
    if not holds_a_run(folder):
        return
    if (fault := _fault(folder, origin)) is not None:
        raise OutfoldError(
            f"Cannot save the run in {str(folder)!r}: {fault}. Choose another folder, or "
            f"{ADD_OVERWRITE} to replace it."
        )


def _fault(folder: Path, origin: Origin) -> str | None:
    if is_edited(folder):
        return "it holds a finished run whose run.json has been edited"
    run = read_run(folder)
    earlier = Origin.of(run["result"], run["study"])
    if not earlier.has_the_data_of(origin):
        path, rows = earlier.data["path"], counted(earlier.data["rows"], "row")
        source = "a table in Python" if path is None else repr(shorten(path, 200))
        if path is not None and path == origin.data["path"]:
            source += " as it was then"
        return f"it holds a finished run of other data ({rows} from {source})"
    if earlier.response != origin.response:
        return f"it holds a finished run of another response, {shorten(earlier.response)!r}"
    return None
