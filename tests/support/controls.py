"""A client of the control port."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit


class Controls:
    def __init__(self, url):
        self.url = url

    def ask(self, path, body=b"", method="POST"):
        """The status and the decoded answer, which must be JSON whatever happened."""
        parts = urlsplit(self.url)
        with closing(http.client.HTTPConnection(parts.netloc, timeout=90)) as connection:
            content = body if isinstance(body, bytes) else json.dumps(body)
            connection.request(method, parts.path + path, content)
            response = connection.getresponse()
            assert response.getheader("Content-Type") == "application/json"
            return response.status, json.load(response)

    def __call__(self, path, /, **arguments):
        status, answer = self.ask(path, arguments)
        assert status == 200, answer
        return answer
