"""Does for the chart's pods what a kubelet would, in namespaces, with no cluster and no image."""

import http.client
import os
import random
import shlex
import signal
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import yaml
from harness import BIN, REPOSITORY, eventually
from mounts import project

CHART = REPOSITORY / "packaging/chart"
IS_ROOT = os.geteuid() == 0


def helm(*arguments, values=None, code=0):
    command = [BIN.parent / "helm/bin/helm", *arguments, *(["--values=-"] if values else [])]
    # No cluster of this machine's is asked anything.
    env = os.environ | {"KUBECONFIG": os.devnull}
    done = subprocess.run(
        command, input=yaml.safe_dump(values), env=env, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr if code else done.stdout


def render(values=None, chart=CHART):
    """The release's objects, by kind and name."""
    text = helm("template", "exeat", chart, "--namespace=agents", values=values)
    return {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(text) if it}


class Pod:
    """One pod of the StatefulSet. Its address is on loopback, and its claims outlast it."""

    def __init__(self, folder, number, objects, secrets):
        self.name, self.objects, self.secrets = f"exeat-{number}", objects, secrets
        self.folder, self.process = folder / self.name, None
        self.address = "127." + ".".join(str(random.randrange(16, 250)) for _ in range(3))
        gateways = objects["StatefulSet", "exeat"]["spec"]
        self.spec = gateways["template"]["spec"]
        self.claims = [it["metadata"]["name"] for it in gateways["volumeClaimTemplates"]]
        (self.container,), self.user = self.spec["containers"], self.spec["securityContext"]
        self.sidecars = []
        (self.folder / "root").mkdir(parents=True, exist_ok=True)

    def mount_volumes(self, prefix=""):
        """Only root can give files away. Anyone else's secrets belong to the pod's user."""
        group = self.user["fsGroup"] if IS_ROOT else -1
        for volume in (it for it in self.spec["volumes"] if it["name"].startswith(prefix)):
            folder = self.folder / volume["name"]
            if secret := volume.get("secret"):
                mode = secret["defaultMode"] | 0o440 if IS_ROOT else 0o400
                project(folder, self.secrets[secret["secretName"]], mode, group)
            elif settings := volume.get("configMap"):
                project(folder, self.objects["ConfigMap", settings["name"]]["data"])
            else:
                folder.mkdir(exist_ok=True)
                folder.chmod(0o777)

    def apply_fs_group(self):
        """To every file, as some drivers do at each mount whatever fsGroupChangePolicy says."""
        for claim in (self.folder / name for name in self.claims):
            claim.mkdir(exist_ok=True)
            for path in [claim, *claim.rglob("*")]:
                if not path.is_symlink():
                    os.chown(path, -1, self.user["fsGroup"] if IS_ROOT else -1)
                    path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))

    def variables(self, container):
        fields = {"metadata.name": self.name, "status.podIP": self.address}
        env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        for source in container.get("envFrom", []):
            env |= self.secrets[source["secretRef"]["name"]]
        for variable in container["env"]:
            match variable:
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    env[variable["name"]] = self.secrets[name][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                    env[variable["name"]] = fields[path]
                case _:
                    env[variable["name"]] = variable["value"]
        return env

    def launch(self, container, command, **streams):
        """Its root is read-only, and has only programs and the container's mounts."""
        assert container["securityContext"]["readOnlyRootFilesystem"]
        root = self.folder / "root"
        system = [Path("/", it) for it in ["usr", "bin", "sbin", "lib", "lib64", "etc/ssl"]]
        mounts = [(it, it, "ro") for it in system if it.exists()] + [(BIN, "/usr/local/bin", "ro")]
        mounts += [("/dev", "/dev", "rw"), ("/proc", "/proc", "rw")]
        for it in container["volumeMounts"]:
            mounts += [
                (self.folder / it["name"], it["mountPath"], "ro" if it.get("readOnly") else "rw")
            ]
        steps = [["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", root]]
        for source, target, mode in mounts:
            steps += [["mount", "--mkdir", "--rbind", "-o", mode, source, f"{root}{target}"]]
        steps += [["mount", "-o", "remount,bind,ro", root]]
        user, group = self.user["runAsUser"], self.user["runAsGroup"]
        become = (
            [f"--setuid={user}", f"--setgid={group}"]
            if IS_ROOT
            else [f"--map-user={user}", f"--map-group={group}"]
        )
        place = [f"--root={root}", f"--wd={container['workingDir']}"]
        steps += [["exec", "unshare", *become, *place, "setpriv", "--no-new-privs", *command]]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        outer = ["unshare", "--mount", *([] if IS_ROOT else ["--map-root-user"])]
        return subprocess.Popen(
            [*outer, "sh", "-ec", script],
            env=self.variables(container),
            text=True,
            umask=0o022,
            **streams,
        )

    def exec(self, *command, container=None, code=0):
        """As `kubectl exec`. It returns stdout, or stderr if the command is to fail."""
        process = self.launch(
            container or self.container, command, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        out, errors = process.communicate(timeout=60)
        assert process.returncode == code, out + errors
        return errors if code else out

    def start(self):
        self.mount_volumes()
        self.apply_fs_group()
        with (self.folder / "log").open("a") as log:
            for container in self.spec["initContainers"]:
                command = [it.replace("$(POD_IP)", self.address) for it in container["command"]]
                if container.get("restartPolicy") == "Always":
                    self.sidecars.append(self.launch(container, command, stderr=log))
                else:
                    self.exec(*command, container=container)
            self.process = self.launch(self.container, self.container["command"], stderr=log)

    def stop_sidecars(self):
        while self.sidecars:
            sidecar = self.sidecars.pop()
            sidecar.terminate()
            sidecar.wait(self.spec["terminationGracePeriodSeconds"])

    def port(self, name):
        return next(it["containerPort"] for it in self.container["ports"] if it["name"] == name)

    def passes(self, probe):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        get = self.container[probe]["httpGet"]
        connection = http.client.HTTPConnection(self.address, self.port(get["port"]), timeout=30)
        with closing(connection), suppress(ConnectionError):
            connection.request("GET", get["path"])
            return connection.getresponse().status == 200

    def wait_until_ready(self):
        for probe in "startupProbe", "readinessProbe", "livenessProbe":
            eventually(lambda probe=probe: self.passes(probe))

    def delete(self):
        """Returns the gateway's exit code."""
        if hook := self.container.get("lifecycle"):
            self.exec(*hook["preStop"]["exec"]["command"])
        process, self.process = self.process, None
        process.send_signal(signal.SIGTERM)
        code = process.wait(self.spec["terminationGracePeriodSeconds"])
        self.stop_sidecars()
        return code
