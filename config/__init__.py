"""Where Projects, secrets, settings and outside programs come from."""
