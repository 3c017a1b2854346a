"""As much of the Hugging Face Hub's protocol as its client needs to push and download, on 127.0.0.1."""

import base64
import hashlib
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Repo:
    def __init__(self, private):
        self.private, self.commits, self.branches = private, {}, {}
        self.commit("main", {".gitattributes": b""})

    def commit(self, branch, files):
        self.branches[branch] = sha = hashlib.sha1(uuid.uuid4().bytes).hexdigest()
        self.commits[sha] = files
        return sha

    def files(self, revision="main"):
        return self.commits[self.branches.get(revision, revision)]


class LoopbackHub(ThreadingHTTPServer):
    token = "hf_" + "t" * 34

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.repos = f"http://127.0.0.1:{self.server_port}", {}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def miss(self, code):
        self.reply({"error": code}, 404, X_Error_Code=code)

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_owner = self.headers.get("Authorization") == f"Bearer {hub.token}"
        if self.command == "POST" and not is_owner:
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            request = json.loads(body)
            repo_id = f"{request['organization'] or 'me'}/{request['name']}"
            status = 409 if repo_id in hub.repos else 200
            hub.repos.setdefault(repo_id, Repo(request.get("private", request.get("visibility") == "private")))
            return self.reply({"url": f"{hub.url}/{repo_id}"}, status)

        route = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(\w+)/([^/]+)/?(.*)", path)
        repo_id, action, revision, name = map(unquote, route.groups()) if route else [None] * 4
        repo = hub.repos.get(repo_id)
        if repo is None or (repo.private and not is_owner):
            return self.miss("RepoNotFound")
        if action == "branch":
            repo.branches.setdefault(revision, repo.branches["main"])
            return self.reply({})
        sha = repo.branches.get(revision, revision)
        if sha not in repo.commits:
            return self.miss("RevisionNotFound")
        return getattr(self, action)(repo_id, repo, revision, sha, name, body)

    do_HEAD = do_POST = do_GET

    def revision(self, repo_id, repo, revision, sha, name, body):
        self.reply({"id": repo_id, "sha": sha, "private": repo.private})

    def preupload(self, repo_id, repo, revision, sha, name, body):
        files = json.loads(body)["files"]
        self.reply(
            {"files": [{"path": each["path"], "uploadMode": "regular", "shouldIgnore": False} for each in files]}
        )

    def commit(self, repo_id, repo, revision, sha, name, body):
        files = dict(repo.commits[sha])
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        sha = repo.commit(revision, files)
        self.reply({"commitOid": sha, "commitUrl": f"{self.server.url}/{repo_id}/commit/{sha}"})

    def resolve(self, repo_id, repo, revision, sha, name, body):
        if name not in repo.commits[sha]:
            return self.miss("EntryNotFound")
        content = repo.commits[sha][name]
        return self.reply(content, ETag=f'"{hashlib.sha256(content).hexdigest()}"', X_Repo_Commit=sha)
