from tests.cli.terminal import model, terminal  # noqa: F401
from tests.forges.sites import *  # noqa: F403
