"""What goes wrong between tatara and the forge, in both directions."""

import json
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from random import Random

import httpx

from tests.e2e.proxy import DROP, Fault, Proxy

READS_FAILING, WRITES_FAILING, RARE_WRITES_FAILING, SLOW_CALLS = 0.01, 0.1, 0.3, 0.02
RARE_WRITES = ("/pulls", "/reviews", "/merge")
PAST_THE_TIMEOUT = 32


class FlakyForge(Proxy):
    def __init__(self, upstream, seed):
        super().__init__(upstream)
        self.random, self.stormy, self.tally = Random(f"forge {seed}"), False, Counter()

    def admit(self, call):
        if not self.stormy:
            return self.fault_for(call)
        random, writes = self.random, not call.line.startswith("GET") and "upload-pack" not in call.line
        if random.random() < SLOW_CALLS:
            time.sleep(random.uniform(0, 2))
        write_risk = RARE_WRITES_FAILING if call.line.endswith(RARE_WRITES) else WRITES_FAILING
        if random.random() >= (write_risk if writes else READS_FAILING):
            return None
        status, took_effect = random.choice([500, 502, 503, 429, DROP]), writes and random.random() < 0.6
        hang = random.choice([0, 3, PAST_THE_TIMEOUT]) if status == DROP else 0
        self.tally["lost replies to writes" if took_effect else "hung calls" if hang else "failed calls"] += 1
        return Fault("", status, took_effect, hang=hang, headers={"Retry-After": "2"} if status == 429 else {})


class FlakyWebhooks(Proxy):
    """The forge delivers here. People hear everything at once; tatara hears it late, twice or never."""

    def __init__(self, gateway, seed, people):
        super().__init__(gateway)
        self.random, self.stormy, self.tally, self.people = Random(f"webhooks {seed}"), False, Counter(), people
        self.RequestHandlerClass = _Receiver

    def pass_on(self, path, headers, body):
        fates = ["dropped", "repeated", "delayed", "punctual", "punctual"]
        fate = self.random.choice(fates) if self.stormy else "punctual"
        self.tally[f"{fate} webhooks"] += 1
        late = self.random.uniform(1, 20)
        for delay in {"dropped": [], "repeated": [0, 0, late], "delayed": [late], "punctual": [0]}[fate]:
            self.people.later(delay, self._deliver, path, headers, body)

    def _deliver(self, path, headers, body):
        with suppress(httpx.TransportError):  # Gitea does not try again either.
            self.upstream.post(path, headers=headers, content=body)


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.pass_on(self.path, {name: value for name, value in self.headers.items() if "Gitea" in name}, body)
        self.server.people.hear(self.headers["x-gitea-event"], json.loads(body))
        self.send_response_only(202)
        self.end_headers()
