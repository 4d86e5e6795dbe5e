"""`max_subjects` bounds the people whom a user sees in a day, whatever happens meanwhile."""

import re
import shutil
import signal
from contextlib import suppress
from http.client import HTTPException
from random import Random

import pytest
from fleet import reasons
from harness import eventually, faketime_library
from scripted import prose, structured
from setups import ALL, Held, at_once, initialize, tool
from sql_setups import ask, on, query_tool, rows, serve, table
from watchers import Prometheus

pytest_plugins = ["object_store"]
pytestmark = pytest.mark.usefixtures("today")

LIMIT = "subject_limit"
REFUSALS = 20
EVERYONE = range(1, 501)
REBUILDING = "rebuilding the daily counts"


def people(ids):
    return structured({"people": [{"id": id, "name": f"Name {id}"} for id in ids]})


@pytest.fixture
def tools(source):
    """`find` and `save` answer with those of the ids that exist, and are about only those."""
    for name in ["find", "other", "save"]:
        source.add(name, lambda it: people(n for n in it["ids"] if n in EVERYONE), ids="array")
    source.add("get", lambda it: structured({"name": f"Name {it.get('id')}"}), id="integer")
    source.add("help", lambda _: prose("Open from nine."))
    listing = [
        'params = ["ids"]',
        'fields = ["people[].name"]',
        'subjects.customer = "people[].id"',
    ]
    return "".join(
        [
            'rate = "10000/s"\n' + source.policy,
            tool("other", *listing),
            tool("save", *listing, effect="write"),
            tool("get", 'params = ["id"]', 'fields = ["name"]', 'subjects.customer = "$args.id"'),
            tool("help", "text = true", "subjects = {}"),
            tool("find", *listing),
        ]
    )


def limit(most):
    return f'max_subjects = "{most}/day"\n'


def start(deployment, tools, most):
    deployment.write_policy(tools + ALL + limit(most))
    key = deployment.mint()
    deployment.serve()
    return key


def start_fleet(fleet, tools, most, size=3):
    key = fleet.start(tools + limit(most), size=size)
    fleet.wait_until_in_touch()
    return key


def find(gateway, key, *ids, name="find"):
    return gateway.call(key, name, {"ids": ids})


def received(replies):
    return {int(id) for reply in replies for id in re.findall(r"Name (\d+)", reply.body.decode())}


def left(gateway, key):
    """What a refusal says is left."""
    reply = find(gateway, key, *range(401, 501))
    assert reply.reason == LIMIT, reply.body
    return 0 if "has reached" in reply.text else int(re.search(r"with (\d+) left", reply.text)[1])


def store(deployment):
    (folder,) = deployment.root.glob("state/exeat/guard/*/")
    return folder / "counts"


def test_a_key_that_pages_through_everyone_is_stopped_at_exactly_the_limit(deployment, tools):
    key = start(deployment, tools, 205)
    replies = [find(deployment, key, *EVERYONE[at : at + 20]) for at in range(0, 500, 20)]
    assert [reply.reason for reply in replies] == [None] * 10 + [LIMIT] * 15
    assert "limit of 205 a day" in replies[-1].text and "with 5 left" in replies[-1].text
    replies += [deployment.call(key, "get", {"id": id}) for id in range(195, 240)]
    assert received(replies) == set(range(1, 206))

    assert find(deployment, key, 1, 100, 205).reason is None
    released = deployment.query("--outcome=released")
    assert {it for entry in released for it in entry["subjects"]} == {
        f"customer:{id}" for id in range(1, 206)
    }
    refused = deployment.entry(replies[10])
    assert (refused["reason"], refused["fields"], refused["subjects"]) == (LIMIT, [], [])
    assert deployment.metric("exeat_refusals_total", reason=LIMIT) == 15 + 34
    deployment.verify()


@pytest.mark.needs("prometheus")
def test_without_a_limit_the_same_key_fires_an_alert(deployment, tools, tmp_path_factory):
    key = deployment.start(tools)
    steady = deployment.mint(agent="steady")
    prometheus = Prometheus(tmp_path_factory.mktemp("prometheus"), {"one": deployment})
    try:
        for _ in range(3):
            assert find(deployment, steady, *range(1, 101)).reason is None
        assert "Nothing needs attention" in deployment.exeat("status").stdout
        pages = [find(deployment, key, *EVERYONE[at : at + 20]) for at in range(0, 500, 20)]
        assert received(pages) == set(EVERYONE)
        prometheus.wait_until_ready()
        firing = eventually(lambda: prometheus.query('ALERTS{alertstate="firing"}'), 60)
    finally:
        prometheus.close()
    named = [(labels["alertname"], labels["tenant"], labels["agent"]) for labels, _ in firing]
    assert named == [("ExeatMassRead", "north", "helper")]
    said = "agent helper of north has read 500 people today, and none on earlier days"
    assert f"{said} [ExeatMassRead]" in deployment.exeat("status", code=1).stdout
    deployment.stop()
    deployment.serve()
    assert said in deployment.exeat("status", code=1).stdout


def test_a_limit_is_each_users_own_and_all_their_keys_share_it(deployment, tools):
    key = start(deployment, tools + limit(3), 5)
    second = deployment.mint(agent="planner")
    assert find(deployment, key, 1, 2).reason is None
    assert [find(deployment, second, id).reason for id in [3, 4]] == [None, LIMIT]
    # The tool's limit is reached, and the catalogue's is not.
    assert find(deployment, key, 3, 4, 5, name="other").reason is None
    assert find(deployment, key, 6, name="other").reason == LIMIT
    assert find(deployment, key, 4).reason == LIMIT
    for stranger in [deployment.mint(user="u-18"), deployment.mint(tenant="south")]:
        assert find(deployment, stranger, 7, 8, 9).reason is None
    told = deployment.post(key, initialize())
    assert "5 in all, 3 through find" in told.result["instructions"]
    explained = deployment.exeat("check", "--explain").stdout
    assert "each user can see 5 a day" in explained and "3 people a day for each" in explained


@pytest.mark.parametrize(
    ("stem", "last"), [("cut ", 0xD83D), ("x" * 300, ord("a"))], ids=["half", "long"]
)
def test_people_whom_the_ledger_cannot_tell_apart_do_not_count_as_one(
    deployment, source, tools, stem, last
):
    people = [{"id": stem + chr(last + n)} for n in range(9)]
    source.add("alike", lambda _: structured({"people": people}))
    alike = tool("alike", 'fields = ["people[].id"]', 'subjects.customer = "people[].id"')
    assert deployment.call(start(deployment, tools + alike, 5), "alike").reason == LIMIT


def test_a_reply_that_cannot_say_whose_it_is_stays_in(deployment, source, tools):
    source.add("nameless", lambda _: structured({"people": [{"name": "Name 1"}]}))
    source.add("fails", lambda _: prose("Name 1 is locked", is_error=True))
    fields, remote = 'fields = ["people[].name"]', 'remote = "nameless"'
    more = [
        tool("nameless", fields, 'subjects.customer = "people[].id"'),
        tool("undeclared", fields, remote),
        tool("raw", 'unfiltered = "disputes"', 'budget = "5/day"', remote),
        tool("prose", "text = true", remote),
        tool("nobody", fields, remote, "subjects = {}"),
        tool("fails", "fields = []", 'errors = "pass"'),
    ]
    key = start(deployment, tools + "".join(more), 5)
    names = ["nameless", "undeclared", "raw", "prose", "get"]
    replies = [deployment.call(key, name) for name in names]
    assert [reply.reason for reply in replies] == [LIMIT] * 5
    assert [name for name, _ in source.calls] == ["nameless"]
    failed = deployment.call(key, "fails")
    assert failed.reason == "source_error" and received([*replies, failed]) == set()
    assert [deployment.call(key, name).reason for name in ["nobody", "help"]] == [None, None]
    assert re.findall(r"no result of tool `(\w+)`", deployment.exeat("check").stderr) == [
        "prose",
        "raw",
        "undeclared",
    ]
    explained = deployment.exeat("check", "--explain").stdout
    assert "No result of `prose`, `raw`, `undeclared`" in explained


def test_an_argument_that_may_be_many_people_is_not_taken_for_one(deployment, source, tools):
    source.add("split", lambda it: people(re.findall(r"\d+", str(it["id"]))), id={})
    head = ['params = ["id"]', 'fields = ["people[].name"]', 'remote = "split"']
    more = tool("blind", *head, 'subjects.customer = "$args.id"')
    more += tool("traced", *head, 'subjects.customer = ["$args.id", "people[].id"]')
    key = start(deployment, tools + more + '[catalogues.free]\ntools = ["*"]\n', 6)
    many = ["1,2,3", "1; 2", "1|2", "1\n2", "1*", "%", [1, [2, 3]], [1, {"$gt": 0}]]
    assert {deployment.call(key, "blind", {"id": id}).reason for id in many} == {LIMIT}
    assert not source.calls
    for id in ["auth0|7", "Ann Lee", [8]]:
        assert deployment.call(key, "blind", {"id": id}).reason is None
    assert deployment.call(key, "traced", {"id": "1,2,3,4"}).reason == LIMIT
    assert received([deployment.call(key, "traced", {"id": "1,2"})]) == {1, 2}

    deployment.call(deployment.mint(user="bo", catalogue="free"), "blind", {"id": "1,2,3"})
    assert "at least 1 person" in deployment.audit("breach", "--user=bo").stdout


def test_a_write_past_the_limit_is_done_and_only_its_answer_stays_in(deployment, source, tools):
    key = start(deployment, tools, 2)
    assert received([find(deployment, key, 1, 2, name="save")]) == {1, 2}
    reply = find(deployment, key, 3, name="save")
    assert reply.data == {"ok": True} and source.calls[-1][1]["ids"] == [3]
    entry = deployment.entry(reply)
    assert (entry["outcome"], entry["fields"]) == ("released", []) and "limit of 2" in entry[
        "error"
    ]
    assert find(deployment, key, 3).reason == LIMIT


def test_refusals_run_out_and_then_every_answer_looks_the_same(deployment, source, tools):
    key = start(deployment, tools, 1)
    assert find(deployment, key, 1).reason is None
    # These are refused for their arguments alone, which tells nothing.
    for id in range(2, 2 * REFUSALS):
        assert deployment.call(key, "get", {"id": id}).reason == LIMIT
    assert len(source.calls) == 1 and find(deployment, key, 1).reason is None

    # This call finds nobody, and is under way while the refusals run out.
    held = Held(people([]))
    source.tools["other"] = (source.tools["other"][0], held)

    def probe():
        eventually(lambda: source.calls[-1][0] == "other")
        replies = at_once(lambda id: find(deployment, key, id), range(2, 62))
        held.go.set()
        return replies

    late, probes = at_once(lambda it: it(), [lambda: find(deployment, key, name="other"), probe])
    assert sum("has reached" in reply.text for reply in probes) == REFUSALS
    deployment.stop(signal.SIGKILL)
    shutil.rmtree(store(deployment))
    deployment.serve()
    calls = len(source.calls)
    after = [find(deployment, key, id) for id in [1, 2, 999]]
    assert {re.sub(r"\d+ s", "", reply.text) for reply in [late, *after]} == {
        "Too many of this user's calls have met the limit on people today, so this tool answers"
        " none until 00:00 UTC. Tell the user. Retry in ."
    }
    assert len(source.calls) == calls and deployment.call(key, "help").reason is None
    assert find(deployment, key, 1, name="save").data == {"ok": True}


def race(gateways, key, most):
    """Overlapping pages of up to `most` people at once, and then ten more people than fit."""
    random = Random(1)
    pages = [random.sample(range(1, most - 4), 8) for _ in range(60)] + [range(1, most - 4)]
    pages += [[id] for id in range(most - 4, most + 11)]

    def ask(n):
        return find(gateways[n % len(gateways)], key, *pages[n])

    return at_once(ask, range(61)) + at_once(ask, range(61, len(pages)))


def test_racing_calls_count_each_person_once(deployment, tools):
    replies = race([deployment], start(deployment, tools, 90), 90)
    assert len(received(replies)) == 90 and reasons(replies)[LIMIT] == 10
    tallies = [it for e in deployment.query() for it in e.get("data", {}).get("subject_limits", [])]
    assert sum(tally.get("people", 0) for tally in tallies) == 90


def test_after_a_crash_under_load_exactly_those_on_record_count(deployment, tools):
    key = start(deployment, tools, 99)
    assert find(deployment, key, 1, 2, 3).reason is None

    def ask(n):
        if n == 60:
            deployment.stop(signal.SIGKILL)
        with suppress(OSError, HTTPException):
            find(deployment, key, n % 90 + 1, (7 * n) % 90 + 1)

    at_once(ask, range(90))
    deployment.serve()
    seen = {it for entry in deployment.query("--outcome=released") for it in entry["subjects"]}
    assert left(deployment, key) == 99 - len(seen)
    assert find(deployment, key, *(int(it.split(":")[1]) for it in seen)).reason is None
    assert left(deployment, key) == 99 - len(seen)


def test_a_store_that_is_behind_damaged_or_gone_changes_nothing(deployment, tools):
    key = start(deployment, tools, 10)
    folder, old, good = store(deployment), deployment.root / "old", deployment.root / "good"
    for ids, copy in [([1, 2, 3], old), ([3, 4, 5, 6], good)]:
        assert find(deployment, key, *ids).reason is None
        deployment.stop()
        shutil.copytree(folder, copy)
        deployment.serve()
    assert not re.search(b"customer|u-17", (good / "db").read_bytes())
    deployment.stop()

    def check():
        deployment.serve()
        assert find(deployment, key, *range(1, 7)).reason is None and left(deployment, key) == 4
        deployment.stop()

    for copy in good, old:
        shutil.rmtree(folder)
        shutil.copytree(copy, folder)
        check()
    assert REBUILDING not in deployment.log
    (folder / "db").write_bytes(Random(1).randbytes(600_000))
    check()
    shutil.rmtree(folder)
    check()
    shutil.rmtree(folder)
    folder.write_text("in the way")
    check()


def test_an_erased_person_still_counts_and_the_others_stay_free(deployment, tools):
    key = start(deployment, tools, 5)
    assert [find(deployment, key, *ids).reason for ids in [[1, 2, 3], [4], [1, 4]]] == [None] * 3
    for id in [1, 4]:
        deployment.exeat("ledger", "erase", "--tenant=north", f"--subject=customer:{id}", "--yes")
    deployment.stop()
    shutil.rmtree(store(deployment))
    deployment.serve()
    assert find(deployment, key, 2, 3).reason is None and left(deployment, key) == 1

    deployment.stop()
    deployment.exeat("ledger", "succeed", "--force")
    deployment.serve()
    assert left(deployment, key) == 1


def test_people_count_without_the_segments_that_went_to_the_archive(deployment, tools, archive):
    deployment.write_policy(tools + ALL + limit(10) + archive.policy())
    key = deployment.mint()
    deployment.serve()
    for ids in [1, 2, 3], [3, 4]:
        assert find(deployment, key, *ids).reason is None
        deployment.exeat("ledger", "rotate-key")
        assert "Dropped" in deployment.exeat("archive", "drop", "--all").stdout
    assert left(deployment, key) == 6
    deployment.stop()
    shutil.rmtree(store(deployment))
    deployment.serve()
    assert left(deployment, key) == 6


@pytest.mark.parametrize(**on("sqlite"))
def test_an_agents_sql_is_held_to_the_limit(deployment, database):
    values = ", ".join(f"({id}, 'north', 'Name {id}')" for id in range(1, 21))
    table(database, "customers", "id bigint PRIMARY KEY, tenant_id text, name text", values)
    rule = '{ tenant = "tenant_id", columns = ["id", "name"], subjects.customer = "id" }'
    serve(deployment, database, query_tool(f"tables.customers = {rule}", limit(5)))
    assert len(rows(deployment, "SELECT name FROM customers WHERE id <= 5")) == 5
    for sql in [
        "SELECT name FROM customers WHERE id = 6",
        "SELECT group_concat(name) FROM customers",
        "SELECT max(name) FROM customers WHERE id = 6",
        "SELECT DISTINCT name FROM customers",
    ]:
        assert ask(deployment, sql).reason == LIMIT, sql
    assert rows(deployment, "SELECT name FROM customers WHERE id = 5") == [["Name 5"]]
    assert rows(deployment, "SELECT count(*) FROM customers") == [[20]]


def test_a_limit_renews_at_midnight(deployment, tools):
    key = start(deployment, tools, 2)
    assert find(deployment, key, 1, 2).reason is None
    deployment.stop()
    deployment.env |= {"LD_PRELOAD": faketime_library(), "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    for days in [1, 3, 3]:
        deployment.env["FAKETIME"] = f"+{days}d"
        deployment.serve()
        assert find(deployment, key, 10 * days, 10 * days + 1).reason is None
        assert find(deployment, key, 1).reason == LIMIT
        assert deployment.metric("exeat_subjects_usual", agent="helper") == 2
        deployment.stop()
    assert "cannot be used" not in deployment.log


def test_a_limit_must_be_by_the_day(deployment, tools):
    deployment.write_policy(tools + 'max_subjects = "5/hour"' + ALL)
    assert "must be a number of people a day" in deployment.exeat("check", code=1).stderr


def test_a_fleet_shares_one_limit_and_one_allowance_of_refusals(fleet, tools):
    key = start_fleet(fleet, tools, 90)
    replies = race(list(fleet), key, 90)
    assert len(received(replies)) == 90 and reasons(replies)[LIMIT] == 10
    fleet[0].stop(signal.SIGKILL)
    fleet[0].serve()
    assert [find(it, key, *received(replies)).reason for it in fleet] == [None] * 3
    probes = at_once(lambda n: find(fleet[n % 3], key, 200 + n), range(30))
    assert sum("has reached" in reply.text for reply in probes) == REFUSALS - 10
    assert all("answers none" in find(gateway, key, 1).text for gateway in fleet)


def test_a_fleets_database_that_was_away_or_restored_lets_out_no_more(fleet, tools):
    key = start_fleet(fleet, tools, 10, size=2)
    a, b = fleet
    assert find(a, key, 1, 2).reason is None
    backup = fleet.dump()
    assert [find(a, key, 2, 3, 4).reason, find(b, key, 4, 5, 6).reason] == [None, None]
    with fleet.database_stopped():
        assert find(a, key, 7).reason == "source_unavailable"
    fleet.wait_until_in_touch()
    for gateway in fleet:
        gateway.stop()
    shutil.rmtree(store(b))
    fleet.restore(backup)
    at_once(lambda gateway: gateway.serve(), fleet)
    eventually(lambda: find(a, key, *range(1, 7)).reason is None)
    assert left(a, key) == 4

    fleet.sql("UPDATE exeat.subject_sets SET day = day - 2")
    fleet.sql("UPDATE exeat.subjects_seen SET day = day - 2")
    a.stop()
    a.serve()
    rows = "SELECT day FROM exeat.subject_sets UNION ALL SELECT day FROM exeat.subjects_seen"
    eventually(lambda: not fleet.sql(rows))


def test_an_erased_person_still_counts_in_a_fleets_restored_database(fleet, tools):
    key = start_fleet(fleet, tools, 10, size=2)
    a, b = fleet
    backup = fleet.dump()
    assert [find(a, key, 1, 2, 3).reason, find(b, key, 4, 5).reason] == [None, None]
    b.exeat("ledger", "erase", "--tenant=north", "--subject=customer:4", "--yes")
    for gateway in fleet:
        gateway.stop()
    shutil.rmtree(store(b))
    fleet.restore(backup)
    for gateway in fleet:
        gateway.serve()
    eventually(lambda: find(a, key, 1, 2, 3, 5).reason is None)
    assert left(a, key) == 5


def test_a_fleet_of_the_release_before_gains_the_tables_and_keeps_its_keys(fleet, tools):
    key = fleet.start(tools, size=1)
    gateway = fleet[0]
    gateway.stop()
    fleet.go_back_to_before("subjects.sql")
    assert fleet.sql("SELECT to_regclass('exeat.subject_sets')") == [[None]]
    gateway.write_policy(fleet.policy.replace(ALL, ALL + limit(2)))
    gateway.serve()
    assert [find(gateway, key, id).reason for id in [1, 2, 3, 1]] == [None, None, LIMIT, None]
    assert fleet.sql("SELECT people, refusals FROM exeat.subject_sets") == [[2, 1]]
    assert fleet.sql("SELECT count(*) FROM exeat.keys") == [[1]]
