import pytest

from cli.demo.gitea import throwaway_gitea


@pytest.fixture(scope="session")
def gitea():
    """A real Gitea that all tests share. Each takes a repository of its own with `gitea.add_repo()`."""
    with throwaway_gitea() as server:
        yield server
