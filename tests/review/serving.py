"""A real review server on loopback, and a client that speaks as the page does."""

import json
import re
import struct
from contextlib import closing, contextmanager
from io import BytesIO

import httpx
import numpy as np
import yaml
from PIL import Image

from robofeed.data.discovery import profile_for_path
from robofeed.data.runner import Runner
from robofeed.profile import load_profile
from robofeed.review.session import Review, listen


class Client:
    def __init__(self, address, file=None):
        self.address, self.file = address, file
        self.http = httpx.Client(base_url=address, trust_env=False, timeout=120)
        self.api = "/" + re.search(r'name="api" content="(.*?)"', self.http.get("/").text)[1]

    def get(self, path, **query):
        return self.http.get(f"{self.api}/{path}", params=query).raise_for_status().json()

    def pictures(self, path, **query):
        data = self.http.get(f"{self.api}/{path}", params=query).raise_for_status().content
        stream = BytesIO(data[4:])
        sizes = json.loads(stream.read(struct.unpack(">I", data[:4])[0]))
        return [
            size if isinstance(size, str) else np.array(Image.open(BytesIO(stream.read(size))))
            for size in sizes
        ]

    def frames(self, number, cameras, **query):
        return self.pictures(f"episodes/{number}/frames", cameras=json.dumps(cameras), **query)

    def decisions(self):
        return {int(number): own for number, own in self.get("status")["decisions"].items()}

    def edit(self, *edits, **headers):
        body = {"edits": [dict(zip(("episode", "old", "new"), e, strict=True)) for e in edits]}
        return self.http.post(f"{self.api}/decisions", json=body, headers=headers)

    def saved(self):
        """The file's entries as PyYAML reads them, without their digests."""
        content = yaml.safe_load(self.file.read_text()) if self.file.exists() else {}
        entries = content.get("episodes") or {}
        return {n: {k: v for k, v in e.items() if k != "digest"} for n, e in entries.items()}


@contextmanager
def serving(source, file, *, recipe=None, check=True, port=0):
    """Serve a folder of recordings, or a profile's file."""
    is_profile = source.suffix == ".yaml"
    profile = load_profile(source) if is_profile else profile_for_path(source, recipe)
    review = Review(profile, Runner(), file, quick=False)
    with listen(port) as listener, review.served(listener) as address:
        if check:
            review.check(1)
        client = Client(address, file)
        with closing(client.http):
            yield client
