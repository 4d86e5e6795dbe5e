"""A real Gitea, on loopback."""

import base64
import getpass
import json
import os
import subprocess
import urllib.request

from harness import BIN, eventually, free_port

PASSWORD = "only-for-this-test"
SETTINGS = """
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
[log]
LEVEL = error
"""


class Gitea:
    def __init__(self, folder, more_settings=""):
        folder.mkdir()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = SETTINGS.format(user=getpass.getuser(), folder=folder, port=port)
        (folder / "app.ini").write_text(settings + more_settings)
        self.command = [BIN.parent / "gitea/bin/gitea", "--config", folder / "app.ini"]
        self.env = os.environ | {"HOME": str(folder), "USER": getpass.getuser()}
        self.process = subprocess.Popen(
            [*self.command, "web"], env=self.env, stdout=subprocess.DEVNULL
        )
        self.description = eventually(self.fetch_description, seconds=120)

    def fetch_description(self):
        assert self.process.poll() is None
        try:
            return urllib.request.urlopen(f"{self.url}/swagger.v1.json", timeout=120).read()
        except OSError:
            return None

    def add_user(self, name):
        """Returns a token of theirs."""
        flags = [f"--username={name}", f"--password={PASSWORD}", f"--email={name}@example.com"]
        flags += ["--must-change-password=false", "--access-token"]
        command = [*self.command, "admin", "user", "create", *flags]
        done = subprocess.run(command, env=self.env, check=True, capture_output=True, text=True)
        return next(word for word in done.stdout.split() if len(word) == 40)

    def ask(self, token, path, body=None):
        headers = {"Authorization": f"token {token}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            f"{self.url}/api/v1{path}", body and json.dumps(body).encode(), headers
        )
        return json.load(urllib.request.urlopen(request, timeout=120))

    def add_file(self, token, repository, path, text, **more):
        content = base64.b64encode(text.encode()).decode()
        self.ask(token, f"/repos/{repository}/contents/{path}", {"content": content, **more})

    def close(self):
        self.process.kill()
        self.process.wait()
