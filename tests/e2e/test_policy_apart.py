"""A policy that is mounted apart from the data, `exeat reload`, and an `init` that is repeated."""

import shutil
import subprocess

import pytest
from harness import BIN, SERVER
from mounts import project
from setups import ALL, echo
from systems import LANDLOCK, NAMESPACES
from test_cli_setup import contents
from test_confinement import SHELL

pytestmark = pytest.mark.needs("unshare", "strace")


@pytest.fixture
def mount(deployment):
    """Puts a policy in a ConfigMap, which the deployment goes by from now on."""
    folder = deployment.root / "mounted"
    (deployment.home / "exeat.toml").unlink()
    deployment.env |= {"EXEAT_CONFIG": str(folder / "exeat.toml")}
    deployment.env |= {"EXEAT_DATA": str(deployment.home)}
    return lambda text: project(folder, {"exeat.toml": SERVER + text + ALL})


def test_all_that_is_written_goes_with_the_data(deployment, source, mount):
    (deployment.home / "secrets/token").write_text("s3cret")
    mount(source.policy + 'headers.X-Token = "${file:secrets/token}"\n' + echo(source))
    before = sorted((deployment.root / "mounted").rglob("*"))
    deployment.exeat("init")
    deployment.exeat("check", "--accept")
    deployment.serve()
    assert deployment.call(deployment.mint(), "echo", {"value": 1}).data == {"value": 1}
    assert "echo" in (deployment.home / "pins.json").read_text()
    assert sorted((deployment.root / "mounted").rglob("*")) == before
    assert not (deployment.home / "exeat.toml").exists()


def test_reload_says_what_came_of_it(deployment, source, mount):
    policy = source.policy + echo(source)
    mount(policy)
    assert "no gateway is running" in deployment.exeat("reload", code=1).stderr
    deployment.serve()
    key = deployment.mint()
    for bad, reason in [
        (policy + "colour = 1", "mounted/exeat.toml:"),
        ('keys_socket = "keys.sock"\n' + policy, "only a restart can change `keys_socket`"),
    ]:
        mount(bad)
        said = deployment.exeat("reload", code=1).stderr
        assert "the old policy stays" in said and reason in said
        assert list(deployment.tools(key)) == ["echo"]
    mount(policy + echo(source, 'remote = "echo"', name="again"))
    (deployment.root / "other.toml").write_text("colour = 1")
    said = deployment.exeat("reload", "--config", deployment.root / "other.toml", code=1).stderr
    assert "loads " in said and "mounted/exeat.toml" in said
    assert list(deployment.tools(key)) == ["echo"]
    said = deployment.exeat("reload").stdout
    assert sorted(deployment.tools(key)) == ["again", "echo"]
    entry = deployment.query("--kind", "policy_loaded")[-1]
    assert f"Policy {entry['policy']} is in force. Entry {entry['seq']} " in said


@pytest.mark.parametrize(
    "system", [NAMESPACES["user"], LANDLOCK["user-landlock"]], ids=["namespace", "landlock"]
)
def test_a_child_cannot_read_it_there_either(deployment, mount, system):
    policy, folder = SHELL.replace("SETTINGS", ""), deployment.root / "mounted"
    mount(policy)
    (folder / "exeat.toml~").write_text(policy)
    (folder / "other.txt").write_text("in view")
    key = deployment.mint()
    deployment.serve(system)

    def seen():
        script = f"cat {folder}/exeat.toml* {folder}/..*/exeat.toml {folder}/other.txt; true"
        text = deployment.call(key, "run", {"script": script}).text
        assert "in view" in text
        return text

    assert "[tools." not in seen()
    mount(policy + "# a new version\n")
    deployment.exeat("reload")
    assert "[tools." not in seen()


def test_an_init_that_is_killed_at_any_sync_is_finished_by_the_next(deployment):
    for step in range(1, 100):
        shutil.rmtree(deployment.root)
        deployment.home.mkdir(parents=True)
        kill = ["strace", "-o/dev/null", f"-einject=fsync,pwrite64:signal=KILL:when={step}"]
        if subprocess.run([*kill, BIN / "exeat", "init", deployment.home]).returncode == 0:
            break
        before = {
            it: text
            for it, text in contents(deployment.home).items()
            if it.suffix in (".key", ".pub", ".toml")
        }
        deployment.exeat("init", ".")
        assert before.items() <= contents(deployment.home).items()
        deployment.exeat("ledger", "hold")
        deployment.verify()
    assert 10 < step < 99
