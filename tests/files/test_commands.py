"""What `replay` says of a file, and the options that say how to read one."""

import json

from click.testing import CliRunner

from stream_svm.cli import main


def replay(folder, content, *options):
    (path := folder / "rows.csv").write_bytes(content)
    return CliRunner().invoke(main, ["replay", str(path), "--json", *options])


def test_a_flood_of_rejects_is_summed_up_with_the_option_to_pass(tmp_path):
    content = b"x,label\n" + b"1,Yes\n-1,No\n" * 2500 + b"short\n"
    lines = replay(tmp_path, content).stderr.splitlines()
    assert len(lines) < 20
    assert any(line.startswith("line 2: label_not_in_classes") for line in lines)
    assert any(line.startswith("line 5002: malformed") for line in lines)
    assert any("5,000 label_not_in_classes, 1 malformed" in line for line in lines)
    assert any("--classes No,Yes" in line for line in lines)
    assert json.loads(replay(tmp_path, content, "--classes", "No,Yes").stdout)["examples"] == 5000


def test_a_file_with_no_header_in_another_encoding(tmp_path):
    content = "Nîmes;1\nSète;0\n".encode("cp1252")
    options = ["--encoding=cp1252", "--no-header", "--label-field=2"]
    assert "--encoding" in replay(tmp_path, content).stderr
    assert "--no-header" in replay(tmp_path, content, options[0]).stderr
    assert json.loads(replay(tmp_path, content, *options).stdout)["examples"] == 2
