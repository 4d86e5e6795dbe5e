"""Identifiers in what leaves: counted in the ledger, and masked by `scrub`."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import jsonschema
import pytest
from prose_generator import COUNTRIES, KEPT, KINDS, texts
from scripted import prose, structured
from setups import initialize, shared_gateway, tool

SCRUB = f"scrub = {json.dumps([*KINDS, 'staff'])}"
SAY = 'remote = "say"', 'params = ["result"]'
RAW = 'unfiltered = "All."', 'budget = "999/day"'
STAFF = "[identifiers]\nstaff = '\\bE-[0-9]{6}\\b'\n"
CARD = "4111 1111 1111 1111"
NOTE = f"Ana (ana@example.com, bo@example.org) paid 49.90 EUR with {CARD}, says E-123456."
MASKED = "Ana ([email], [email]) paid 49.90 EUR with [card], says [staff]."
COUNTS = {"email": 2, "card": 1, "staff": 1}


def policy(source):
    source.add("say", lambda arguments: json.loads(arguments["result"]), result="string")
    named = 'fields = ["note", "by.*"]', 'pseudonym = ["login"]', 'subjects.person = "note"'
    return (
        source.policy
        + STAFF
        + tool("text", *SAY, "text = true")
        + tool("raw", *SAY, *RAW)
        + tool("named", *SAY, *named)
        + tool("some", *SAY, "text = true", 'scrub = ["card"]')
        + tool(
            "clean_text",
            *SAY,
            "text = true",
            'errors = "pass"',
            "max_items = 2000",
            "max_chars = 999999",
            'max_bytes = "4MiB"',
            SCRUB,
        )
        + tool("clean_raw", *SAY, *RAW, SCRUB)
        + tool("clean_named", *SAY, *named, SCRUB)
        + tool("short_text", *SAY, "text = true", "max_chars = 20", 'errors = "pass"', SCRUB)
        + tool("short_named", *SAY, *named, "max_chars = 20", SCRUB)
    )


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with shared_gateway(tmp_path_factory, policy) as gateway:
        yield gateway


def say(gateway, name, result, key=None):
    return gateway.call(key or gateway.key, name, {"result": json.dumps(result)})


def blocks(reply):
    return [block["text"] for block in reply.result["content"]]


@pytest.mark.parametrize(
    ("name", "result"),
    [("text", prose(NOTE)), ("raw", prose(NOTE)), ("raw", structured({"note": NOTE}))],
)
def test_an_entry_counts_the_identifiers_that_left_and_holds_none(gateway, name, result):
    reply = say(gateway, name, result)
    assert NOTE in reply.text and b"_scrubbed" not in reply.body
    entry = gateway.entry(reply)
    assert entry["data"]["identifiers"] == COUNTS and "scrubbed" not in entry["data"]
    assert not re.search("@example|4111 |E-123", json.dumps(entry | {"arguments": ""}))


def test_prose_is_masked_and_says_so(gateway):
    reply = say(gateway, "clean_text", prose(NOTE))
    text, note = blocks(reply)
    assert (text, json.loads(note)) == (MASKED, {"_scrubbed": COUNTS})
    assert gateway.entry(reply)["data"] == {"scrubbed": COUNTS}
    assert blocks(say(gateway, "clean_text", prose("Open at nine."))) == ["Open at nine."]
    told = gateway.post(gateway.key, initialize()).result["instructions"]
    assert "- some: card\n" in told and "`_scrubbed`" in told
    assert "Masked where recognised: `card`." in gateway.exeat("check", "--explain").stdout


def test_named_strings_are_masked_after_subjects_and_pseudonyms_are_made(gateway):
    by = {"a@example.com": 1, "b@example.com": 2}
    record = {"note": NOTE, "login": "ana@example.com", "by": by, "other": "cy@example.com"}
    plain, clean = (say(gateway, name, structured(record)) for name in ["named", "clean_named"])
    assert clean.data == {
        "note": MASKED,
        "login": plain.data["login"],
        "by": {"[email]": 1, "[email] 2": 2},
        "_scrubbed": COUNTS | {"email": 4},
    }
    assert json.loads(clean.text) == clean.data
    assert gateway.entry(clean)["subjects"] == [f"person:{NOTE}"]
    schema = gateway.tools(gateway.key)["clean_named"]["outputSchema"]
    assert "_scrubbed" in schema["properties"]
    jsonschema.validate(clean.data, schema)


def test_raw_records_are_masked_in_every_copy_and_layer(gateway):
    inner = json.dumps({"to": "x\nzoë@example.com"})
    record = {"phone": 4155552671, "id": 4155552671, "inner": inner, "_scrubbed": "forged"}
    result = structured(record)
    result["content"].append({"type": "resource", "resource": {"uri": "a:b", "text": CARD}})
    reply = say(gateway, "clean_raw", result)
    assert reply.data == {
        "phone": "[phone]",
        "id": 4155552671,
        "inner": json.dumps({"to": "x\n[email]"}),
        "_scrubbed": {"card": 1, "email": 1, "phone": 1},
    }
    assert b"example.com" not in reply.body and b"4111 " not in reply.body


@pytest.mark.parametrize("name", ["clean_named", "clean_raw"])
def test_a_key_that_is_masked_is_not_recorded_as_having_left(gateway, name):
    by = {"ana@example.com": 1, "bo@example.com": 2, "desk": 3}
    entry = gateway.entry(say(gateway, name, structured({"by": by})))
    assert entry["returned"] == ["by.[email]", "by.desk"]


def test_an_error_that_passes_is_masked(gateway):
    reply = say(gateway, "clean_text", prose(NOTE, is_error=True))
    assert reply.text.startswith(f'The tool failed: {MASKED} {{"_scrubbed"')


def test_a_cap_leaves_no_part_of_an_identifier(gateway):
    text = f"Paid {CARD} today."
    assert say(gateway, "short_text", prose(text)).text == "Paid "
    assert say(gateway, "short_text", prose(text, True)).text == "The tool failed: Paid  [cut]"
    data = say(gateway, "short_named", structured({"note": text})).data
    assert data["note"] == "Paid " and "note" in data["_capped"]


def test_the_auditor_is_told_how_many_left_and_how_many_were_masked(gateway):
    key = gateway.mint(agent="counted")
    for name in ["text", "some", "clean_text"]:
        say(gateway, name, prose(NOTE), key)

    def ask(name):
        done = gateway.audit("field", name, "--agent", "counted")
        return " ".join((done.stdout + done.stderr).split())

    said = ask("email")
    assert "YES: email left in 2 calls" in said and "recognised in text" in said
    assert "4 identifiers of the kind email left in the text of 2 calls" in said
    assert "2 identifiers of the kind email stayed in, masked, in 1 call" in said
    assert "YES: card left in 1 call" in ask("card") and "YES: staff left in 2" in ask("staff")
    assert "NOT KNOWN" in ask("iban")
    assert [it["tool"] for it in gateway.query("--field=card", "--agent=counted")] == ["text"]


def test_rows_files_and_toon_are_masked(deployment):
    with closing(sqlite3.connect(deployment.home / "shop.db")) as database, database:
        database.execute("CREATE TABLE people (id INTEGER, phone TEXT, note TEXT)")
        database.execute("INSERT INTO people VALUES (5552671, '5552671', ?)", [f"Paid {CARD}"])
    (deployment.home / "files").mkdir()
    (deployment.home / "files" / "a.txt").write_text(f"a@example.com {CARD}")
    deployment.write_policy(
        f"""{STAFF}
        [sources.shop]
        kind = "sqlite"
        path = "shop.db"
        defaults = {{ effect = "read", max_chars = 20, {SCRUB} }}
        [sources.files]
        kind = "files"
        root = "files"
        types = ["txt"]
        defaults = {{ effect = "read", max_chars = 24, {SCRUB} }}
        [tools]
        query = {{ source = "shop", tables.people.columns = ["id", "phone", "note"] }}
        fixed = {{ source = "shop", sql = "SELECT id, phone, note FROM people" }}
        read = {{ source = "files", text = true }}
        [catalogues]
        all = {{ tools = ["*"] }}
        toon = {{ tools = ["*"], encoding = "toon" }}
        """,
        top='tenancy = "single"\n',
    )
    key, toon = (deployment.mint(tenant=None, catalogue=name) for name in ["all", "toon"])
    deployment.serve()
    for call in [("query", {"sql": "SELECT * FROM people"}), ("fixed", {})]:
        data = deployment.call(key, *call).data
        assert (data["rows"], data["_scrubbed"]) == ([[5552671, "[phone]", "Paid "]], {"phone": 1})
        assert "[phone]" in deployment.call(toon, *call).text
    assert deployment.call(key, "read", {"path": "a.txt"}).text == "[email] "


def test_a_sources_defaults_scrub_its_observed_tools(deployment, source):
    source.add("find", lambda _: prose(NOTE))
    until = datetime.now(UTC).date() + timedelta(30)
    defaults = f"observe_until = {until}\ndefaults.shared = true\ndefaults.{SCRUB}\n"
    key = deployment.start(source.policy + defaults + STAFF)
    assert deployment.call(key, "find").text == MASKED


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('scrub = ["emails"]', "did you mean `email`?"),
        ('scrub = ["name"]', "the choices are: `email`, `phone`"),
        ("[identifiers]\nstaff = '(E'", "unclosed group"),
        ("[identifiers]\nstaff = 'E*'", "matches an empty text"),
        ("[identifiers]\nemail = 'E'", "a kind of this name already"),
    ],
)
def test_a_mistake_is_named(deployment, source, lines, said):
    deployment.write_policy(source.policy + tool("help", "text = true", lines))
    assert said in deployment.exeat("check", code=1).stderr


def test_prose_of_twelve_countries_loses_its_identifiers_and_keeps_the_rest(gateway):
    samples = texts(1200)
    content = [{"type": "text", "text": sample.text} for sample in samples]
    *replies, _ = blocks(say(gateway, "clean_text", {"content": content}))
    right, seen = Counter(), Counter()
    for sample, reply in zip(samples, replies, strict=True):
        hidden = hidden_in(sample.text, reply)
        for kind, start, end in sample.values:
            signs = {at for at in range(start, end) if sample.text[at].isalnum()}
            for group in [kind, (sample.country, kind in KINDS)]:
                right[group] += signs <= hidden if kind in KINDS else not signs & hidden
                seen[group] += 1
    shares = {group: right[group] / seen[group] for group in seen}
    assert min(shares[it] for it in KINDS + [(code, True) for code in COUNTRIES]) >= 0.97, shares
    assert min(shares[it] for it in KEPT + [(code, False) for code in COUNTRIES]) >= 0.99, shares


def hidden_in(text, reply):
    """The places in `text` that the masks in `reply` stand for."""
    kept = re.split(rf"\[(?:{'|'.join(KINDS)})\]|\*+", reply)
    masks = re.fullmatch("(.+?)".join(map(re.escape, kept)), text, re.S)
    return {at for n in range(1, len(kept)) for at in range(*masks.span(n))}
