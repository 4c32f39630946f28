"""The floor: one delivery as a bare script, with the same reads, writes, git commands and processes, and no checks."""

import base64
import subprocess
import tempfile
import time
from pathlib import Path

from tests.forges.people import BOT

LABELS = ("planning", "approved", "implementation")


class Floor:
    def __init__(self, rig):
        self.rig, self.people = rig, rig.new_repo()
        self.labels = {name: self.api("POST", "/labels", name=name, color="6e7781")["id"] for name in LABELS}
        basic = base64.b64encode(f"{BOT}:{rig.site.tokens[BOT]}".encode()).decode()
        self.config = ["-c", f"http.extraHeader=Authorization: Basic {basic}", "-c", "user.name=bot"]
        self.config += ["-c", "user.email=bot@example.com"]

    def api(self, method, path, /, **body):
        return self.people.api(method, path, by=BOT, **body)

    def git(self, folder, *arguments):
        done = subprocess.run(["git", *self.config, *arguments], cwd=folder, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def start_agent(self, folder, *paths):
        prompt = "".join(str(self.api("GET", path)) for path in paths)
        self.git(folder, "clone", "--quiet", f"{self.people.url}.git", ".")
        subprocess.run(["sh", "-c", "cat > /dev/null"], input=prompt, text=True, check=True)

    def deliver(self):
        """Gives the seconds from issue to merge, from comment to agent, and from green to merge."""
        with tempfile.TemporaryDirectory() as folder:
            planner, writer, reviewer = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(3))
            opened = time.perf_counter()
            ref = self.people.open_issue()
            issue, name = f"/issues/{ref.number}", f"floor-{ref.number}"
            thread = (issue, f"{issue}/comments")
            status = self.api("POST", f"{issue}/comments", body="Planning")["id"]

            def show(label):
                self.api("PATCH", f"/issues/comments/{status}", body=label)
                self.api("PUT", f"{issue}/labels", labels=[self.labels[label]])

            show("planning")
            self.start_agent(planner, *thread)
            for text in ("Add a file.", "Shall I?"):
                self.api("POST", f"{issue}/comments", body=text)

            self.people.comment(ref, "Yes.")
            commented = time.perf_counter()
            self.start_agent(writer, *thread)
            started = time.perf_counter()
            self.api("GET", f"{issue}/comments")
            show("approved")
            (writer / name).write_text("hello\n")
            for command in (
                ["add", "--all"],
                ["commit", "-m", "Add a file"],
                ["push", "origin", f"HEAD:refs/heads/{name}"],
            ):
                self.git(writer, *command)
            pull = self.api("POST", "/pulls", head=name, base="main", title="Add a file")
            sha, path = pull["head"]["sha"], f"/pulls/{pull['number']}"
            show("implementation")

            self.start_agent(reviewer, *thread, path, f"/issues/{pull['number']}/comments")
            self.git(reviewer, "checkout", "--quiet", sha)
            self.api("POST", f"{path}/reviews", event="COMMENT", commit_id=sha, body="Approved")

            self.people.set_status(sha)
            green = time.perf_counter()
            self.api("GET", path)
            self.api("GET", f"/commits/{sha}/statuses")
            self.api("POST", f"{path}/merge", Do="merge", head_commit_id=sha)
            merged, _ = self.rig.when(name, "merged")
            self.api("PATCH", issue, state="closed")
        return merged - opened, started - commented, merged - green
