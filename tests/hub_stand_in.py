"""Enough of the Hugging Face Hub's API, on loopback, to create a repository and fetch it back."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

TOKEN, COMMIT = "hf_stand0in0token", "c" * 40


class Hub(ThreadingHTTPServer):
    """It holds one repository. `private` is None until that is created."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.private, self.files, self.large = None, {}, {}


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith("/large/"):
            hub.large[path.removeprefix("/large/")] = body
            return self.answer({})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer({"error": f"Wrong: {self.headers.get('Authorization')}"}, 403)
        if path == "/api/repos/create":
            asked = json.loads(body)
            if hub.private is None:
                hub.private = asked.get("private") or asked.get("visibility") == "private"
            return self.answer({"url": f"{hub.address}/{asked['organization']}/{asked['name']}"})
        if hub.private is None:
            return self.answer({}, 404, {"X-Error-Code": "RepoNotFound"})
        if "/resolve/" in path:
            if (data := hub.files.get(path.split("/", 5)[5])) is None:
                return self.answer({}, 404, {"X-Error-Code": "EntryNotFound"})
            tag = hashlib.sha256(data).hexdigest()
            return self.answer(data, 200, {"ETag": tag, "X-Repo-Commit": COMMIT})
        return self.answer(self.result(path, body))

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def result(self, path, body):
        hub = self.server
        if "/preupload/" in path:
            modes = {True: "lfs", False: "regular"}
            return {
                "files": [
                    {
                        "path": name,
                        "uploadMode": modes["safetensors" in name],
                        "shouldIgnore": False,
                    }
                    for name in (file["path"] for file in json.loads(body)["files"])
                ]
            }
        if path.endswith("/objects/batch"):
            return {
                "objects": [
                    one | {"actions": {"upload": {"href": f"{hub.address}/large/{one['oid']}"}}}
                    for one in json.loads(body)["objects"]
                ]
            }
        if "/commit/" in path:
            for kind, value in (json.loads(line).values() for line in body.splitlines()):
                if kind == "file":
                    hub.files[value["path"]] = base64.b64decode(value["content"])
                elif kind == "lfsFile":
                    hub.files[value["path"]] = hub.large[value["oid"]]
                elif kind == "deletedFile":
                    del hub.files[value["path"]]
            return {"commitUrl": f"{hub.address}/a/b/commit/{COMMIT}", "commitOid": COMMIT}
        if path.endswith("/settings"):
            asked = json.loads(body)
            hub.private = asked.get("private", asked.get("visibility") == "private")
        if "/tree/" in path:
            return [
                {
                    "type": "file",
                    "path": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in hub.files.items()
            ]
        names = [{"rfilename": name} for name in hub.files]
        return {"id": "a/b", "sha": COMMIT, "private": hub.private, "siblings": names}

    def answer(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass
