"""The nginx configuration in docs/serving.md, in the real nginx."""

import http.client
import json
import re
import shutil
import socket
import subprocess
import time

import pytest

from helpers import ROOT, encoded, picture
from lastlayer.serve_min.formats import MAX_BYTES

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx")
# No folder for temporary files can be written to, so a buffered photo would fail.
AROUND = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path gone; proxy_temp_path gone; fastcgi_temp_path gone;
    uwsgi_temp_path gone; scgi_temp_path gone;
    server {{
        listen 127.0.0.1:{port};
        location /plain/ {{ proxy_pass http://127.0.0.1:8000/; }}
        {documented}
    }}
}}
"""


def test_the_documented_lines_pass_the_largest_photo(start_server, tmp_path):
    (documented,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)
    ours = "{}:{}".format(*start_server().server_address)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = AROUND.format(port=port, documented=documented).replace("127.0.0.1:8000", ours)
    (tmp_path / "nginx.conf").write_text(settings)

    def ask(path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("POST" if body or headers else "GET", path, body, headers or {})
        with connection.getresponse() as response:
            return response.status, response.read()

    with subprocess.Popen([NGINX, "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]) as nginx:
        try:
            while not (tmp_path / "nginx.pid").exists():
                assert nginx.poll() is None
                time.sleep(0.02)
            assert ask("/classify/about.json")[0] == 200
            (tmp_path / "gone").rmdir()
            assert ask("/plain/predict", headers={"Content-Length": "2000000"})[0] == 413
            photo = encoded(picture("green", 77)).ljust(MAX_BYTES, b"\0")
            for body in (photo, iter([photo[: 2**21]])):  # the second is chunked
                assert json.loads(ask("/classify/predict", body)[1])["label"] == "green"
        finally:
            nginx.terminate()
