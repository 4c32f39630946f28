"""A stand-in for GitHub Enterprise Server. A method named `pulls__merge` serves the operation `pulls.merge`."""

import base64
import re
import time
from datetime import timedelta
from urllib.parse import unquote

import jwt

from tests.forges.fakes.github_schema import Operation, conforming
from tests.forges.fakes.github_views import GitHubViews, stamp, user
from tests.forges.fakes.model import Item, Note, next_id, now
from tests.forges.fakes.server import Reply, one, refusal

APP_BOT = "tatara[bot]"
APP_PERMISSIONS = {"contents": "write", "issues": "write", "pull_requests": "write", "checks": "read"}


class FakeGitHub(GitHubViews):
    def __init__(self, directory):
        super().__init__(directory)
        self.operations = {name: Operation(name) for name in vars(FakeGitHub) if re.match(r"[a-z]+__", name)}
        self.app_public_key = None
        self.token_life = timedelta(hours=1)
        self.log_address = None

    def api(self, request):
        reply = self.route(request)
        reply.headers |= {
            "X-GitHub-Request-Id": next_id(),
            "X-RateLimit-Remaining": 4999,
            "X-OAuth-Scopes": "repo, gist",
        }
        return reply

    def route(self, request):
        if request.path == "/api/v3/meta":
            return Reply(200, {})
        request.user = self.authenticate(request)
        if request.path == "/api/graphql":
            return self.graphql(request)
        path = request.path.removeprefix("/api/v3")
        if numbered := re.match(r"/repositories/(\d+)", path):
            path = f"/repos/{self.find(numbered[1]).path}{path[numbered.end() :]}"
        # `/issues/comments/1` and `/issues/1/comments` are told apart by where the number is.
        [(name, operation, arguments)] = [
            (name, operation, {key: unquote(value) for key, value in found.groupdict().items()})
            for name, operation in self.operations.items()
            if operation.method == request.method and (found := operation.route.fullmatch(path))
            if all(value.isdecimal() for key, value in found.groupdict().items() if key.endswith(("_id", "_number")))
        ]
        reply_type = operation.check(arguments, request.query, request.body)
        if len(request.body.get("body") or "") > 65536:
            raise refusal(422, "Body is too long (maximum is 65536 characters)")
        reply = getattr(self, name)(request, *self.resolve(request, path, arguments))
        reply = reply if isinstance(reply, Reply) else Reply(201 if request.method == "POST" else 200, reply)
        if reply.body is not None and reply.status < 300:
            reply.body = conforming(reply_type, reply.body)
        return reply

    def authenticate(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.path.endswith(("/installation", "/access_tokens")):
            try:
                claims = jwt.decode(token, self.app_public_key, ["RS256"], options={"require": ["iss", "iat", "exp"]})
            except jwt.PyJWTError:
                raise refusal(401, "A JSON web token could not be decoded") from None
            assert claims["exp"] <= time.time() + 600
            return APP_BOT
        if token not in self.tokens:
            raise refusal(401, "Bad credentials")
        return self.tokens[token]

    def resolve(self, request, path, arguments):
        if "repo" not in arguments:
            return arguments.values()
        name = f"{arguments.pop('owner')}/{arguments.pop('repo')}"
        repo = self.find(name, request.user)
        if name in repo.old_paths:
            raise self.moved(request, f"/repositories/{repo.id}{path.removeprefix(f'/repos/{name}')}")
        if repo.settings.get("archived") and request.method != "GET":
            raise refusal(403, "Repository was archived so is read-only.")
        for key in arguments.keys() & {"issue_number", "pull_number"}:
            item = one(i for i in repo.items if i.number == int(arguments[key]) and (i.source or key == "issue_number"))
            if item.moved_to:
                raise self.moved(request, f"/repositories/{item.moved_to[0].id}/issues/{item.moved_to[1]}")
            arguments[key] = item
        return repo, *arguments.values()

    def moved(self, request, path):
        query = "&".join(f"{key}={value}" for key, value in request.query.items())
        location = f"{self.address}/api/v3{path}{'?' if query else ''}{query}"
        return refusal(301 if request.method == "GET" else 307, "Moved Permanently", Location=location)

    def listing(self, request, items, render=lambda item: item, key=None):
        reply = self.page(request, items, 30, render)
        reply.body = {"total_count": len(items), key: reply.body} if key else reply.body
        return reply

    # Accounts and repositories

    def users__get_authenticated(self, request):
        return refusal(403, "Resource not accessible by integration") if request.user == APP_BOT else user(request.user)

    def apps__get_repo_installation(self, request, repo):
        return {"id": 7, "app_slug": "tatara", "permissions": APP_PERMISSIONS} if APP_BOT in repo.members else one(())

    def apps__create_installation_access_token(self, request, _):
        token = f"ghs_{next_id()}"
        self.tokens[token] = APP_BOT
        return {"token": token, "expires_at": stamp(now() + self.token_life)}

    def repos__create_in_org(self, request, org):
        body = request.body
        return self.repository(
            self.add_repo(f"{org}/{body['name']}", request.user, body["auto_init"], private=body["private"])
        )

    def repos__get(self, request, repo):
        permissions = {"admin": repo.members.get(request.user) == "admin", "push": request.user in repo.members}
        return self.repository(repo) | {"permissions": permissions, "archived": repo.settings.get("archived", False)}

    def repos__update(self, request, repo):
        repo.settings |= request.body
        if "name" in request.body:
            repo.old_paths.append(repo.path)
            repo.path = f"{repo.path.partition('/')[0]}/{request.body['name']}"
        return self.repository(repo)

    def repos__add_collaborator(self, request, repo, login):
        repo.members[login] = "write"
        return Reply(204)

    def repos__remove_collaborator(self, request, repo, login):
        del repo.members[login]
        return Reply(204)

    def repos__list_collaborators(self, request, repo):
        return self.listing(request, [user(login) | {"permissions": {"push": True}} for login in repo.members])

    def repos__list_webhooks(self, request, repo):
        return self.listing(request, repo.hooks) if repo.members[request.user] == "admin" else one(())

    def repos__create_webhook(self, request, repo):
        repo.hooks.append(request.body if repo.members[request.user] == "admin" else one(()))
        return request.body

    def repos__get_content(self, request, repo, path):
        content = repo.read(path)
        return (
            one(())
            if content is None
            else {"type": "file", "encoding": "base64", "content": base64.encodebytes(content).decode()}
        )

    def repos__list_commits(self, request, repo):
        return self.commits(request, repo.log("HEAD")) if repo.log("HEAD") else refusal(409, "Git Repository is empty.")

    def commits(self, request, log):
        return self.listing(
            request, [{"sha": c[0], "commit": {"message": c[3].strip(), "author": {"name": c[2]}}} for c in log]
        )

    def repos__get_branch(self, request, repo, branch):
        contexts = (repo.protections.get(branch, {}).get("required_status_checks") or {}).get("contexts", [])
        checks = {"enforcement_level": "non_admins" if contexts else "off", "contexts": contexts}
        shown = {
            "name": branch,
            "protected": branch in repo.protections,
            "protection": {"required_status_checks": checks},
        }
        return shown if repo.head(branch) else one(())

    def repos__update_branch_protection(self, request, repo, branch):
        repo.protections[branch] = request.body
        return {}

    def repos__get_branch_rules(self, request, repo, branch):
        if repo.settings.get("free_plan"):
            return refusal(403, "Upgrade to GitHub Pro or make this repository public to enable this feature.")
        return self.listing(request, self.rules(repo, branch))

    # Issues and comments

    def chosen(self, request, items):
        query = {"state": "open", "since": ""} | request.query
        items = [
            i for i in items if query["state"] in ("all", "open" if i.state == "open" else "closed") and not i.moved_to
        ]
        items = [i for i in items if stamp(i.updated) >= query["since"] and query.get("creator", i.author) == i.author]
        order = (lambda item: item.updated) if query.get("sort") == "updated" else (lambda item: item.number)
        return sorted(items, key=order, reverse=query.get("direction") != "asc")

    def issues__list_for_repo(self, request, repo):
        return self.listing(request, self.chosen(request, repo.items), lambda item: self.issue(repo, item))

    def issues__create(self, request, repo):
        repo.items.append(
            item := Item(len(repo.items) + 1, request.user, request.body["title"], request.body.get("body"))
        )
        self.announce_item(repo, item, "opened", request.user)
        return self.issue(repo, item)

    def issues__get(self, request, repo, item):
        return self.issue(repo, item)

    def issues__update(self, request, repo, item):
        vars(item).update(request.body)
        action = {"open": "reopened", "closed": "closed", None: "edited"}[request.body.get("state")]
        self.announce_item(repo, item, action, request.user, **({"changes": {}} if action == "edited" else {}))
        return self.issue(repo, item)

    def issues__list_labels_on_issue(self, request, repo, item):
        return self.listing(request, self.item(repo, item)["labels"])

    def issues__add_labels(self, request, repo, item):
        item.labels = list(dict.fromkeys(item.labels + request.body["labels"]))
        self.announce_item(repo, item, "labeled", request.user)
        return Reply(200, self.item(repo, item)["labels"])

    def issues__remove_label(self, request, repo, item, name):
        item.labels.remove(one(label for label in item.labels if label == name))
        self.announce_item(repo, item, "unlabeled", request.user)
        return self.item(repo, item)["labels"]

    def say(self, repo, item, note):
        self.announce_note(repo, item, item.add(note), "created", note.author)
        return self.note(repo, item, note)

    def said(self, repo, id, inline=False):
        return one(
            (item, note)
            for item in repo.items
            for note in item.notes
            if note.id == int(id) and bool(note.path) == inline
        )

    def issues__create_comment(self, request, repo, item):
        return self.say(repo, item, Note(request.user, request.body["body"]))

    def issues__update_comment(self, request, repo, id):
        item, note = self.said(repo, id)
        note.edit(request.body["body"], request.user)
        self.announce_note(repo, item, note, "edited", request.user, changes={})
        return self.note(repo, item, note)

    def issues__delete_comment(self, request, repo, id):
        item, note = self.said(repo, id)
        item.notes.remove(note)
        self.announce_note(repo, item, note, "deleted", request.user)
        return Reply(204)

    # Pull requests

    def pulls__list(self, request, repo):
        def wanted(mr):
            head = f"{mr.source.path.partition('/')[0]}:{mr.branch}"
            return request.query.get("head", head) == head and request.query.get("base", mr.base) == mr.base

        found = [item for item in self.chosen(request, repo.items) if item.source and wanted(item)]
        return self.listing(request, found, lambda mr: self.pull(repo, mr))

    def repos__create_fork(self, request, repo):
        fork = self.add_fork(repo, f"{request.user}/{repo.path.partition('/')[2]}", request.user)
        return Reply(202, self.repository(fork))

    def pulls__create(self, request, repo):
        body = request.body
        owner, _, branch = body["head"].rpartition(":")
        source = self.find(f"{owner}/{repo.path.partition('/')[2]}") if owner else repo
        twins = [
            i
            for i in repo.items
            if i.source is source and (i.branch, i.base, i.state) == (branch, body["base"], "open")
        ]
        if twins or not source.head(branch):
            return refusal(422, "Validation Failed")
        mr = Item(len(repo.items) + 1, request.user, body["title"], body.get("body"), source=source, branch=branch)
        mr.base, mr.draft = body["base"], body.get("draft", False)
        self.follow(repo, mr)
        repo.items.append(mr)
        self.announce_item(repo, mr, "opened", request.user)
        return self.pull(repo, mr)

    def pulls__get(self, request, repo, mr):
        state = "unknown" if mr.state != "open" or repo.is_checking(mr) else self.obstacle(repo, mr)[0]
        return self.pull(repo, mr) | {
            "mergeable": None if state == "unknown" else state != "dirty",
            "mergeable_state": state,
        }

    def pulls__update(self, request, repo, mr):
        self.issues__update(request, repo, mr)
        return self.pull(repo, mr)

    def pulls__request_reviewers(self, request, repo, mr):
        mr.reviewers += request.body["reviewers"]
        return self.pull(repo, mr)

    def pulls__list_commits(self, request, repo, mr):
        return self.commits(request, repo.log(f"{mr.base}..{mr.sha}")[::-1])

    def pulls__list_files(self, request, repo, mr):
        return self.listing(request, [{"filename": name, "patch": patch} for name, patch in repo.patches(mr).items()])

    def pulls__create_review(self, request, repo, mr):
        body, comments = request.body, request.body.get("comments", [])
        verdict = {"COMMENT": "COMMENTED", "APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED"}[body["event"]]
        at = Item(0, None, "", "", base=mr.base, sha=body.get("commit_id", mr.sha))
        if any(repo.blame(at, comment["path"], comment["line"]) is None for comment in comments):
            return refusal(422, "Line could not be resolved")
        review = Note(request.user, body.get("body", ""), verdict=verdict)
        shown = self.say(repo, mr, review)
        for comment in comments:
            self.say(
                repo, mr, Note(request.user, comment["body"], path=comment["path"], line=comment["line"], review=review)
            )
        return Reply(200, shown)

    def pulls__get_review_comment(self, request, repo, id):
        return self.note(repo, *self.said(repo, id, inline=True))

    def pulls__create_reply_for_review_comment(self, request, repo, mr, id):
        parent = self.said(repo, id, inline=True)[1]
        if parent.parent:
            return refusal(422, "Replies to replies are not supported")
        review = mr.add(Note(request.user, "", verdict="COMMENTED"))
        return self.say(
            repo,
            mr,
            Note(request.user, request.body["body"], path=parent.path, line=parent.line, parent=parent, review=review),
        )

    def pulls__merge(self, request, repo, mr):
        method = request.body.get("merge_method", "merge")
        if self.has_queue(repo, mr):
            return refusal(405, "Changes must be made through the merge queue")
        if request.body.get("sha", mr.sha) != mr.sha:
            return refusal(409, "Head branch was modified. Review and try the merge again.")
        if complaint := "Pull Request is not mergeable" if mr.state != "open" else self.obstacle(repo, mr)[1]:
            return refusal(405, complaint)
        if method not in repo.settings.get("methods", [method]):
            return refusal(405, f"{method.title()} commits are not allowed on this repository.")
        repo.merge(mr, squash=method != "merge")
        self.announce_item(repo, mr, "closed", request.user)
        return {"merged": True, "sha": mr.merge_commit}

    # CI

    def repos__create_commit_status(self, request, repo, sha):
        repo.statuses.append((sha, status := {"id": next_id(), **request.body}))
        self.announce(repo, "status", request.user, sha=sha, updated_at=stamp(now()), **status)
        return status

    def repos__get_combined_status_for_ref(self, request, repo, sha):
        return self.listing(request, list(self.newest_statuses(repo, sha).values()), key="statuses")

    def add_run(self, repo, sha, jobs, workflow=1, **fields):
        """A run of GitHub Actions. `jobs` gives each job's conclusion, or None while it runs."""
        conclusion = "failure" if "failure" in jobs.values() else "success"
        run = {
            "id": next_id(),
            "check_suite_id": next_id(),
            "head_sha": sha,
            "workflow_id": workflow,
            "event": "pull_request",
        }
        run |= {"name": f"workflow {workflow}", "status": "completed", "conclusion": conclusion} | fields
        shared = {"head_sha": sha, "check_suite": {"id": run["check_suite_id"]}}
        checks = [
            shared
            | {"id": next_id(), "name": name, "status": "completed" if result else "in_progress", "conclusion": result}
            for name, result in jobs.items()
        ]
        repo.runs.append((run, checks))
        for check in checks:
            self.announce(
                repo, "check_run", None, action="completed" if check["conclusion"] else "created", check_run=check
            )
        return run

    def actions__list_workflow_runs_for_repo(self, request, repo):
        runs = [run for run, _ in reversed(repo.runs) if run["head_sha"] == request.query["head_sha"]]
        return self.listing(request, runs, key="workflow_runs")

    def checks__list_for_ref(self, request, repo, sha):
        return self.listing(
            request, [c for run, checks in repo.runs if run["head_sha"] == sha for c in checks], key="check_runs"
        )

    def actions__download_job_logs_for_workflow_run(self, request, repo, id):
        one(check for _, checks in repo.runs for check in checks if check["id"] == int(id))
        return Reply(302, None, {"Location": f"{self.log_address}/{id}?signature=abc"})

    def actions__re_run_workflow_failed_jobs(self, request, repo, id):
        run = one(run for run, _ in repo.runs if run["id"] == int(id))
        if run["status"] != "completed":
            return refusal(403, "This workflow is already running")
        run |= {"status": "queued", "conclusion": None}
        return {}
