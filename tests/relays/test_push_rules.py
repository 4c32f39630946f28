import pytest

from rules.push import SYMLINK, Edit, History, check_history
from rules.replies import Refusal


def is_refused(pattern, path, mode="100644", symlinks=None):
    edits, nothing = frozenset([Edit(path, "before", "after", mode)]), frozenset()
    try:
        check_history(History("main", True, edits, edits, nothing, nothing, symlinks or {}), [pattern])
    except Refusal:
        return True
    return False


@pytest.mark.parametrize("pattern", ["ci", "ci/", "/ci", "./ci/*", "ci/**", "CI/*", "**/ci/*", "ci/**/*.yml"])
def test_a_directory_is_protected_however_it_is_written(pattern):
    assert is_refused(pattern, "ci/build.yml")
    assert is_refused(pattern, "Ci/jobs/build.yml")
    assert not is_refused(pattern, "circle/build.yml")


def test_only_a_link_can_stand_in_for_a_directory_above():
    assert is_refused(".github/workflows/*", ".github", SYMLINK)
    assert not is_refused(".github/workflows/*", ".github")
    assert not is_refused(".github/workflows/*", "docs", SYMLINK)


def test_symlinks_are_followed_through_chains_and_loops():
    symlinks = {"ci/a": "../b", "b": "jobs[1]", "jobs[1]/back": "../ci/a", "docs": "manual"}
    assert is_refused("ci/*", "jobs[1]/build.yml", symlinks=symlinks)
    assert not is_refused("ci/*", "manual/index.md", symlinks=symlinks)
