"""One interface to GitHub, GitLab and Gitea."""
