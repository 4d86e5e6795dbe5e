"""Prints the licences of the crates in both programs, which ask to be passed on with them."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

# Crates that bundle C code or fonts keep those licences in their subfolders.
NOTICE = re.compile(r"(licen[cs]e|copying|copyright|notice)(?!.*\.rs$)", re.IGNORECASE)
RULE = "=" * 80


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True)


def main() -> None:
    programs = "--package=exeat", "--package=exeat-audit"
    tree = cargo("tree", *programs, "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))

    print("Exeat's programs hold code from these crates. Their licences follow.\n")
    crates_by_text = defaultdict(list)
    for crate in metadata["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if name not in linked or crate["source"] is None:
            continue
        facts = crate["license"], ", ".join(crate["authors"]), crate["repository"]
        print(f"{name}: {'; '.join(filter(None, facts))}")
        for file in sorted(Path(crate["manifest_path"]).parent.rglob("*")):
            if NOTICE.match(file.name) and file.is_file():
                crates_by_text[file.read_text("utf-8", "replace").strip()].append(name)
    for text, names in crates_by_text.items():
        print("", RULE, *dict.fromkeys(names), RULE, "", text, sep="\n")


if __name__ == "__main__":
    main()
