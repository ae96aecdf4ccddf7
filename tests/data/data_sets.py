"""Made-up data sets in the forms of Hugging Face, and a hub on loopback that serves them."""

import json
from contextlib import contextmanager
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

import numpy as np
from datasets import ClassLabel, Dataset, Features, Image, Value
from PIL.Image import fromarray

COMMIT = "1" * 40
CLASSES = ClassLabel(names=["zebra", "ant", "moth"])  # They are not in alphabetical order.


def pixels(rows, side=8, colour=False):
    """Row k has the class k % 3, which its brightness gives away."""
    noise = np.random.default_rng(rows).integers(40, size=(rows, side, side, 3 if colour else 1))
    return (noise + 100 * (np.arange(rows) % 3)[:, None, None, None]).astype(np.uint8)


def pictures(rows, image="image", label="label", side=8, colour=False, **others):
    """`others` are further columns, each as its feature and its values."""
    columns = {
        image: (Image(), [fromarray(x.squeeze()) for x in pixels(rows, side, colour)]),
        label: (CLASSES, np.arange(rows) % 3),
        **others,
    }
    features = Features({name: feature for name, (feature, _) in columns.items()})
    return Dataset.from_dict({name: values for name, (_, values) in columns.items()}, features)


def writers(rows, count=5, first=0):
    return Value("string"), [f"w{first + k % count}" for k in range(rows)]


def write_repository(root, splits, subset="default", size=None):
    """Lay out the files as a repository on the hub has them. `size` is what its card claims."""
    (root / subset).mkdir(parents=True)
    for name, split in splits.items():
        split.to_parquet(root / subset / f"{name}-00000-of-00001.parquet")
    files = [{"split": name, "path": f"{subset}/{name}-*"} for name in splits]
    card = {"configs": [{"config_name": subset, "data_files": files}]}
    card |= {"dataset_info": {"config_name": subset, "dataset_size": size}} if size else {}
    (root / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    return root


@contextmanager
def hub(root):
    """Serve each folder `root/OWNER/NAME`, and yield the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = _answer(root, unquote(urlsplit(self.path).path).split("/")[1:])
            self.send_response(200 if status == "found" else 404)
            self.send_header("X-Error-Code", status)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{sha1(body).hexdigest()}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _answer(root, words):
    _, owner, name, verb, _, *inside = [*words[words[0] == "api" :], "", "", "", ""]
    if not name or not (repository := root / owner / name).is_dir():
        return "RepoNotFound", b""
    if not (path := repository.joinpath(*inside)).exists():
        return "EntryNotFound", b""
    if verb == "resolve":
        return "found", path.read_bytes()
    entries = [
        {
            "type": "file" if each.is_file() else "directory",
            "path": each.relative_to(repository).as_posix(),
            "size": each.stat().st_size,
            "oid": sha1(bytes(each)).hexdigest(),
        }
        for each in sorted(path.iterdir())
    ]
    described = {"id": f"{owner}/{name}", "sha": COMMIT}
    return "found", json.dumps(entries if verb in ("tree", "paths-info") else described).encode()
