import pytest

from photonest.support.files import replace_atomically, write_text


def test_the_old_file_persists_until_the_new_one_is_complete(tmp_path):
    path = tmp_path / "new" / "folder" / "out.csv"
    write_text(path, "old Ω")
    with replace_atomically(path) as temporary_path:
        assert temporary_path.suffix == ".csv"
        temporary_path.write_text("new")
        assert path.read_bytes() == "old Ω".encode()
    assert path.read_text() == "new"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("before", [{}, {"out.csv": "old"}])
def test_a_failed_write_leaves_the_directory_unchanged(tmp_path, failure, before):
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(failure), replace_atomically(tmp_path / "out.csv") as temporary_path:
        temporary_path.write_text("half")
        raise failure
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before
