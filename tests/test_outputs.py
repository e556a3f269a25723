import pytest

from asr_app.errors import UserError
from asr_app.outputs import has_mark, require_free


def everything(path):
    return True


def test_only_a_commands_own_files_may_be_replaced(tmp_path):
    (tmp_path / "ours").write_bytes(bytes(200_000) + b"made here")
    (tmp_path / "theirs").write_text("a week of work")

    def is_ours(path):
        return has_mark(path, "made here")

    require_free("out", [tmp_path / "new", tmp_path / "ours"], is_ours=is_ours)
    with pytest.raises(UserError, match=r"theirs exists.*another out"):
        require_free("out", [tmp_path / "ours", tmp_path / "theirs"], is_ours=is_ours)
    with pytest.raises(UserError, match="ours exists"):
        require_free("out", [tmp_path / "ours"])


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_never_replaced_under_any_name(tmp_path, link):
    (tmp_path / "results").write_text("ours")
    getattr(tmp_path / "baseline", link)(tmp_path / "results")
    with pytest.raises(UserError, match="is an input"):
        require_free("out", [tmp_path / "results"], [tmp_path / "baseline"], everything)


def test_a_folder_or_a_broken_link_is_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to("unmounted/file")
    for target in (tmp_path, tmp_path / "link"):
        with pytest.raises(UserError, match="exists"):
            require_free("out", [target], is_ours=everything)
