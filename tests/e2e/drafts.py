"""Runs `exeat draft`, and uncomments what it prints."""

import re
import subprocess
import tomllib


def draft(deployment, *arguments):
    """Appends the draft to the policy, and gives its text."""
    text = deployment.exeat("draft", *arguments).stdout
    assert tomllib.loads(text) == {}
    assert all(re.fullmatch(r"(##? .*)?", line) and line.isprintable() for line in text.split("\n"))
    with (deployment.home / "exeat.toml").open("a") as policy:
        policy.write(text)
    return text


def uncomment(deployment):
    """Runs the command that the draft itself gives, and returns the policy."""
    policy = deployment.home / "exeat.toml"
    command = re.search(r"^## +(sed .*)", policy.read_text(), re.M)[1]
    subprocess.run(command, shell=True, cwd=deployment.home, check=True)
    return tomllib.loads(policy.read_text())


def uncomment_held(deployment):
    """Takes the second comment off what is marked CHOOSE, and returns the policy."""
    policy = deployment.home / "exeat.toml"
    own, start, drafted = policy.read_text().partition("## Used draft of")
    policy.write_text(own + start + re.sub(r"(?m)^# ", "", drafted))
    return tomllib.loads(policy.read_text())


def remarks(text):
    """With wrapped lines joined."""
    return "\n".join(re.findall(r"^## (.*)", text.replace("\n##   ", " "), re.M))
