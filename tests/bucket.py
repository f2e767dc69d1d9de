"""A stand-in for Google Cloud Storage on loopback: the calls of its JSON API that our libraries make.

As in the real one there are no folders, objects appear whole, and a write may be conditional on a generation.
"""

import base64
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

NAME = "faces"
_ROUTE = re.compile(r"(/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/([^/]+))?(?:/moveTo/o/([^/]+))?")
_TIME = "2020-01-01T00:00:00.000Z"


class Bucket(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.objects, self.writes = {}, []  # name -> (generation, content); names
        self.failures = {}  # name -> the statuses that its next reads get
        self._uploads, self._generations, self._lock = [], itertools.count(1), threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def environment(self):
        """Points each client here, and keeps it from looking for credentials or a metadata server."""
        return {
            **dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], self.url),
            "CLOUD_STORAGE_EMULATOR_ENDPOINT": self.url,  # array_record's, which is then anonymous
            **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], urlsplit(self.url).netloc),
            **dict.fromkeys(["NO_GCE_CHECK", "GCSFS_NO_TELEMETRY"], "true"),
            "FSSPEC_GCS_TOKEN": "anon",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",  # tensorstore's
            "GOOGLE_APPLICATION_CREDENTIALS": "/dev/null/none",  # so that orbax's control client cannot start
            "no_proxy": "127.0.0.1",
        }

    def put(self, name, content):
        self.objects[name] = next(self._generations), content
        self.writes.append(name)

    def answer(self, method, target, headers, body):
        """The status, the content and further headers."""
        url = urlsplit(target)
        query, route = dict(parse_qsl(url.query)), _ROUTE.fullmatch(url.path)
        if url.path.startswith("/batch/"):
            statuses = [self.answer("DELETE", path, {}, b"")[0] for path in re.findall(r"DELETE (\S+)", body.decode())]
            parts = (f"HTTP/1.1 {s}\n{json.dumps(_error(s)[1]) if s == 404 else ''}\n--part" for s in statuses)
            return 200, "\n".join(["--part", *parts]).encode(), {"Content-Type": "multipart/mixed; boundary=part"}
        if route and route[2] == "private":
            return _error(401, "Anonymous caller does not have access.")
        if not route or route[2] != NAME:
            return _error(404, "The specified bucket does not exist.")
        with self._lock:
            if route[1] == "/upload":
                return self._upload(query, headers, body)
            if route[4]:
                return self._object(method, unquote(route[4]), unquote(route[5] or ""), query, headers)
            return 200, self._list(query) if route[3] else {"name": NAME}, {}

    def _object(self, method, name, moved, query, headers):
        if refusal := self._unmet(name, query):
            return refusal
        if query.get("alt") == "media" and self.failures.get(name):
            return _error(self.failures[name].pop(), "Injected.")
        generation, content = self.objects.get(name, (None, None))
        if not generation or query.get("generation", str(generation)) != str(generation):
            return _error(404)
        if method == "DELETE":
            del self.objects[name]
            return 204, b"", {}
        if moved:
            self.put(moved, self.objects.pop(name)[1])
        if query.get("alt") != "media":
            return 200, self._describe(moved or name), {}
        sent = {"x-goog-generation": generation, "x-goog-metageneration": 1}
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", headers.get("Range", ""))):
            return 200, content, sent
        first, last = (int(span[1]), span[2]) if span[1] else (max(len(content) - int(span[2]), 0), "")
        if not (part := content[first : int(last) + 1 if last else None]):
            return _error(416, "The requested range is not satisfiable.")
        return 206, part, sent | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"}

    def _upload(self, query, headers, body):
        if "upload_id" in query:
            query, received = self._uploads[int(query["upload_id"])]
            first = re.match(r"bytes (\d+)", headers["Content-Range"])
            received[int(first[1]) if first else len(received) :] = body
            if headers["Content-Range"].endswith("*"):
                return 308, b"", {"Range": f"bytes=0-{len(received) - 1}"}
            body = bytes(received)
        elif query["uploadType"] == "resumable":
            self._uploads.append((query | json.loads(body), bytearray()))
            return 200, b"", {"Location": f"{self.url}/upload/storage/v1/b/{NAME}/o?upload_id={len(self._uploads) - 1}"}
        elif query["uploadType"] == "multipart":
            boundary, end = re.match(rb"(\S+)(\s+)", body).groups()
            about, body = (part.split(end * 2, 1)[1].removesuffix(end) for part in body.split(boundary)[1:3])
            query |= json.loads(about)
        if refusal := self._unmet(query["name"], query):
            return refusal
        self.put(query["name"], body)
        return 200, self._describe(query["name"]), {}

    def _unmet(self, name, query):
        generation = str(self.objects.get(name, [0])[0])
        if query.get("ifGenerationMatch", generation) != generation:
            return _error(412, "Precondition failed.")
        return (304, b"", {}) if generation != "0" and query.get("ifGenerationNotMatch") == generation else None

    def _list(self, query):
        prefix, names, folders = query.get("prefix", ""), [], set()
        for name in sorted(self.objects):
            if name.startswith(prefix) and query.get("startOffset", "") <= name < query.get("endOffset", "\U0010ffff"):
                head, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and "delimiter" in query:
                    folders.add(prefix + head + slash)
                else:
                    names.append(name)
        return {"kind": "storage#objects", "items": list(map(self._describe, names)), "prefixes": sorted(folders)}

    def _describe(self, name):
        generation, content = self.objects[name]
        about = {"kind": "storage#object", "bucket": NAME, "name": name, "size": str(len(content))}
        about |= {"generation": str(generation), "metageneration": "1", "timeCreated": _TIME, "updated": _TIME}
        return about | {"crc32c": base64.b64encode(google_crc32c.value(content).to_bytes(4)).decode()}

    def handle_error(self, request, client_address):
        """Clients hang up on requests that they no longer need."""


def _error(status, message="No such object."):
    return status, {"error": {"code": status, "message": message}}, {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(body) < length:  # the client died
            return
        status, content, headers = self.server.answer(self.command, self.path, self.headers, body)
        if isinstance(content, dict):
            content, headers = json.dumps(content).encode(), headers | {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
