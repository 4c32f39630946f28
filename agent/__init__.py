"""What runs inside a sandbox or a pod."""

import sys

# httpx imports its command line, with rich and click, if it can. That is a fifth of this program's start-up.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
