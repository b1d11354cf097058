import json

from stream_svm.files import ExampleFile
from stream_svm.options import Fields, ModelOptions


def read(
    folder,
    content,
    name="rows.csv",
    fields=None,
    unlabelled="refuse",
    has_header=True,
    encoding="utf-8",
    **options,
):
    """The file's messages, and its faults, each by line number."""
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    file = ExampleFile(
        str(path),
        fields or Fields(),
        ModelOptions(**options),
        unlabelled=unlabelled,
        has_header=has_header,
        encoding=encoding,
    )
    messages, faults = {}, {}
    for rows in file.batches():
        messages.update(zip(rows.lines, map(json.loads, rows.values), strict=True))
        faults.update(rows.faults)
    return messages, faults


def column(folder, cells, delimiter=",", **options):
    """The values that a column's cells become, and the faults."""
    content = "".join(f'"{cell}"{delimiter}1\n' for cell in cells)
    messages, faults = read(folder, f"x{delimiter}label\n{content}", **options)
    return [message["features"]["x"] for message in messages.values()], faults
