"""Skipping a step of a call does not compile."""

import json
import subprocess
from pathlib import Path

import pytest
from harness import REPOSITORY

CRATES = ("exeat", "exeat_ledger", "axum", "serde")
PRELUDE = """
#![allow(unused, unreachable_code)]
use std::fmt::{Debug, Display};
use axum::response::{IntoResponse, Response};
use exeat::{
    admit::Admitted,
    edge::{Answer, Caller},
    present::{Presented, Unfiltered},
    release::{Refusal, Released, Unreceipted},
};
use exeat_ledger::{Draft, Ledger, Receipt};
use serde::{Serialize, de::DeserializeOwned};

fn any<T>() -> T { unimplemented!() }
fn send(_: impl IntoResponse) {}
fn debug(_: impl Debug) {}
fn display(_: impl Display) {}
fn serialize(_: impl Serialize) {}
fn parse<T: DeserializeOwned>() {}
fn default<T: Default>() {}
fn clone(_: impl Clone) {}
"""

# Each helper and each form of the programs below, where it is allowed.
CONTROL = """
    let receipt: Receipt = any::<Ledger>().append(any::<Draft>()).await.unwrap();
    debug(&receipt);
    display(receipt.seq());
    serialize(&receipt);
    parse::<u64>();
    default::<u64>();
    clone(receipt.seq());
    let _ = exeat_ledger::Options { guard: any(), ..any() };
    let _ = any::<exeat_ledger::Options>().guard;
    let _ = any::<(Caller, Admitted, Unfiltered, Presented, Refusal)>();
    let _: Answer = Ok::<Released, Unreceipted>(any()).into();
    send(any::<Released>());
    send(Answer::Released(any::<Released>()));
"""

WRONG_TYPE, NO_TRAIT, PRIVATE_FUNCTION = "E0308", "E0277", "E0624"
SETS_PRIVATE_FIELD, READS_PRIVATE_FIELD, PRIVATE_CONSTRUCTOR = "E0451", "E0616", "E0423"
STEPS = ("Caller", "Admitted", "Presented", "Released", "Receipt")
UNSENDABLE = ("Presented", "Unfiltered", "Refusal")

PROGRAMS = {
    "any::<Released>().response": READS_PRIVATE_FIELD,
    "Released::new(any(), any(), any())": PRIVATE_FUNCTION,
    "Receipt { seq: 0, hash: any(), checkpoint: any() }": SETS_PRIVATE_FIELD,
    "Unfiltered(any())": PRIVATE_CONSTRUCTOR,
    "any::<Unfiltered>().0": READS_PRIVATE_FIELD,
    "debug(any::<Unfiltered>())": NO_TRAIT,
    "display(any::<Unfiltered>())": NO_TRAIT,
    "serialize(any::<Unfiltered>())": NO_TRAIT,
    "serialize(any::<Presented>())": NO_TRAIT,
    "any::<Presented>().blocks()": PRIVATE_FUNCTION,
    "clone(any::<Receipt>())": NO_TRAIT,
    **{f"{step} {{ ..any() }}": SETS_PRIVATE_FIELD for step in STEPS},
    **{f"default::<{step}>()": NO_TRAIT for step in STEPS},
    **{f"parse::<{step}>()": NO_TRAIT for step in STEPS},
    **{f"send(any::<{value}>())": NO_TRAIT for value in UNSENDABLE},
    **{f"Answer::Released(any::<{value}>())": WRONG_TYPE for value in UNSENDABLE},
    **{f"Answer::Unreceipted(any::<{value}>())": WRONG_TYPE for value in UNSENDABLE},
    **{f"Into::<Answer>::into(any::<{value}>())": NO_TRAIT for value in UNSENDABLE},
    **{f"Into::<Released>::into(any::<{value}>())": NO_TRAIT for value in UNSENDABLE},
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """A function that compiles a body against the built libraries, and gives its errors."""
    build = ["cargo", "build", "--locked", "--workspace", "--message-format=json"]
    built = subprocess.run(build, cwd=REPOSITORY, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    libraries = {
        artifact["target"]["name"]: Path(file)
        for artifact in map(json.loads, built.stdout.splitlines())
        for file in artifact.get("filenames", [])
        if file.endswith(".rlib")
    }
    command = ["rustc", "-", "--edition=2024", "--crate-type=lib", "--emit=metadata"]
    command += ["--error-format=json", "--out-dir", tmp_path_factory.mktemp("types")]
    command += ["-L", f"dependency={libraries['axum'].parent}"]
    command += [f"--extern={name}={libraries[name]}" for name in CRATES]

    def compile_body(body):
        program = f"{PRELUDE}\npub async fn program() {{ {body} }}"
        done = subprocess.run(
            command, input=program, cwd=REPOSITORY, capture_output=True, text=True
        )
        said = [json.loads(line) for line in done.stderr.splitlines()]
        found = [error for error in said if error["level"] == "error" and error["spans"]]
        assert bool(found) == bool(done.returncode), done.stderr
        return {(error["code"] or {}).get("code"): error["rendered"] for error in found}

    return compile_body


def test_a_program_that_takes_every_step_compiles(errors):
    assert errors(CONTROL) == {}


@pytest.mark.parametrize("expression", PROGRAMS)
def test_a_short_cut_does_not_compile(errors, expression):
    found = errors(f"let _ = {expression};")
    assert list(found) == [PROGRAMS[expression]], "".join(found.values())
