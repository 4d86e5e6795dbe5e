use serde_json::{Value, json};

use super::*;

const NORTH: Pseudonyms<'_> = Pseudonyms { secret: &[7; 32], tenant: Some("north") };

fn present_result(settings: &str, result: &str) -> Result<Presented, Refusal> {
    present(&tool(settings), &NORTH, Unfiltered::tool_result(result.to_owned().into()))
}

/// Also checks that a text copy alone gives the same, and that the reply fits its schema.
#[track_caller]
fn filtered(settings: &str, document: &str) -> (String, Trace) {
    let presented =
        present_result(settings, &format!(r#"{{"structuredContent":{document}}}"#)).unwrap();
    let json = presented.structured().unwrap().to_owned();
    if let Some(schema) = output_schema(&tool(settings)) {
        assert_eq!(
            present_result(settings, &texts(&[document])).unwrap().structured().unwrap(),
            json
        );
        jsonschema::validate(&schema.into(), &serde_json::from_str(&json).unwrap()).unwrap();
    }
    (json, presented.trace)
}

fn texts(texts: &[&str]) -> String {
    json!({ "content": texts.iter().map(|text| json!({ "type": "text", "text": text })).collect::<Value>() }).to_string()
}

fn payloads(presented: &Presented) -> Vec<&str> {
    presented.blocks.iter().map(Block::payload).collect()
}

#[test]
fn a_path_releases_scalars_and_lists_of_them_and_nothing_else() {
    let emptied =
        r#"{"a":[],"_capped":{"a":{"shown":0,"why":"other items were not of the allowed form"}}}"#;
    for (fields, document, expected) in [
        (r#""a""#, r#"{"a":1,"new":2}"#, r#"{"a":1}"#),
        (r#""a""#, r#"{"a":[1,"x",null]}"#, r#"{"a":[1,"x",null]}"#),
        (r#""a""#, r#"{"a":[]}"#, r#"{"a":[]}"#),
        (r#""a""#, r#"{"a":{"b":1}}"#, "{}"),
        (r#""a""#, r#"{"a":[{"b":1}]}"#, emptied),
        (r#""a""#, r#"{"a":[[1]]}"#, emptied),
        (r#""a[][]""#, r#"{"a":[[1,2],[3]]}"#, r#"{"a":[[1,2],[3]]}"#),
        (r#""a.b""#, r#"{"a":{"b":1,"c":2}}"#, r#"{"a":{"b":1}}"#),
        (r#""a.b""#, r#"{"a":"secret"}"#, "{}"),
        (r#""a.b""#, r#"{"a":[{"b":1}]}"#, "{}"),
        (r#""a.b""#, r#"{"a":null}"#, r#"{"a":null}"#),
        (r#""a.b""#, r#"{"a.b":1}"#, "{}"),
        (r#"'"a.b"'"#, r#"{"a.b":1,"a":{"b":2}}"#, r#"{"a.b":1}"#),
        (r#""a.b""#, r#"{"a":"{\"b\":1,\"passport\":2}"}"#, r#"{"a":{"b":1}}"#),
        (r#""a", "a.b""#, r#"{"a":{"b":1,"c":2}}"#, r#"{"a":{"b":1}}"#),
        (r#""a[].b""#, r#"{"a":[{"b":1,"c":2},{"c":3}]}"#, r#"{"a":[{"b":1},{}]}"#),
        (r#""a""#, r#"{"\u0061":"\u00e9"}"#, r#"{"a":"\u00e9"}"#),
        (
            r#""a""#,
            r#"{"a":[9007199254740993,0.10000000000000000001,1E+2,-0]}"#,
            r#"{"a":[9007199254740993,0.10000000000000000001,1E+2,-0]}"#,
        ),
        (r#""items[].id""#, r#"[{"id":1,"x":2}]"#, r#"{"items":[{"id":1}]}"#),
        (r#""id""#, r#"[{"id":1}]"#, "{}"),
        (r#""r.*""#, r#"{"r":{"EUR":1,"key":{"x":1},"USD":2}}"#, r#"{"r":{"EUR":1,"USD":2}}"#),
        (
            r#""r.*.n""#,
            r#"{"r":{"a":{"n":1,"x":2},"key":{"x":1},"gone":null}}"#,
            r#"{"r":{"a":{"n":1}}}"#,
        ),
        (
            r#""r.*.n", "r.a.x""#,
            r#"{"r":{"a":{"n":1,"x":2},"b":{"n":3,"x":4}}}"#,
            r#"{"r":{"a":{"n":1,"x":2},"b":{"n":3}}}"#,
        ),
        (r#""*""#, r#"{"a":1,"_capped":2}"#, r#"{"a":1}"#),
    ] {
        assert_eq!(
            filtered(&format!("fields = [{fields}]"), document).0,
            expected,
            "{fields} on {document}"
        );
    }
}

#[test]
fn the_trace_names_what_really_left_and_whose_it_was() {
    let settings = r#"
        fields = ["rows[].id", "rows[].absent", "rows[].late", "rates.*"]
        redact = ["rows[].phone"]
        subjects.customer = ["rows[].owner.id"]
        max_items = 2"#;
    let document = r#"{"rates":{"EUR":1},"rows":[
        {"id":1,"phone":"5","owner":{"id":42,"name":"x"}}, {"id":2,"owner":{"id":"b-7"}}, {"id":3,"late":1,"owner":{"id":9}}]}"#;
    let (json, trace) = filtered(settings, document);
    assert_eq!(
        json,
        r#"{"rates":{"EUR":1},"rows":[{"id":1,"phone":"[redacted]"},{"id":2}],"_capped":{"rows":{"shown":2}}}"#
    );
    assert_eq!(trace.fields, ["rows[].id", "rates.*"]);
    assert_eq!(trace.subjects, ["customer:42", "customer:b-7"]);
    assert_eq!(trace.returned, ["rates.EUR"]);
    assert_eq!(trace.withheld, ["rows[].phone", "rows[].owner.id", "rows[].owner.name"]);
    assert_eq!((trace.items, trace.capped), (Some(3), vec!["max_items"]));
}

#[test]
fn where_paths_overlap_the_stricter_one_wins() {
    for (settings, document, expected) in [
        (r#"fields = ["a"]; redact = ["a"]"#, r#"{"a":1}"#, r#"{"a":"[redacted]"}"#),
        (r#"fields = ["a.b"]; redact = ["a"]"#, r#"{"a":{"b":1}}"#, r#"{"a":"[redacted]"}"#),
        (
            r#"fields = ["r.*"]; redact = ["r.b"]"#,
            r#"{"r":{"a":1,"b":2}}"#,
            r#"{"r":{"a":1,"b":"[redacted]"}}"#,
        ),
        (
            r#"fields = ["r.b"]; redact = ["r.*"]"#,
            r#"{"r":{"b":2}}"#,
            r#"{"r":{"b":"[redacted]"}}"#,
        ),
        (r#"fields = ["a"]; redact = ["a[]"]"#, r#"{"a":[1]}"#, r#"{"a":"[redacted]"}"#),
        (r#"fields = ["a"]; redact = ["a[]"]"#, r#"{"a":1}"#, r#"{"a":"[redacted]"}"#),
        (
            r#"fields = ["r.*"]; subjects.s = "r.b.id""#,
            r#"{"r":{"a":1,"b":{"id":2}}}"#,
            r#"{"r":{"a":1}}"#,
        ),
    ] {
        assert_eq!(filtered(&settings.replace("; ", "\n"), document).0, expected, "{settings}");
    }
    let (_, trace) =
        filtered("fields = []\nredact = [\"a\"]\nsubjects.s = \"a.id\"", r#"{"a":{"id":5}}"#);
    assert_eq!((trace.fields.len(), trace.subjects), (0, vec!["s:5".to_owned()]));
}

#[test]
fn pseudonyms_join_within_a_tenant_only() {
    let (json, trace) =
        filtered("fields = [\"a[]\"]\npseudonym = [\"a\"]", r#"{"a":[42,"42","4\u0032",43,null]}"#);
    let (same, other) = (NORTH.of("42"), NORTH.of("43"));
    assert_eq!(json, json!({ "a": [same, same, same, other, null] }).to_string());
    assert_eq!(trace.fields, ["a"]);
    assert_ne!(same, other);
    assert_ne!(NORTH.of(r#""a\ud83d""#), NORTH.of(r#""a\ud83e""#));
    assert_ne!(same, Pseudonyms { tenant: Some("south"), ..NORTH }.of("42"));
    assert_ne!(same, Pseudonyms { secret: &[8; 32], ..NORTH }.of("42"));
}

#[test]
fn a_cut_is_announced_and_hides_the_cursor() {
    let settings =
        "fields = [\"rows\", \"m.*\", \"note\"]\ncursor = \"next\"\nmax_items = 2\nmax_chars = 3";
    for (document, expected) in [
        (r#"{"next":"p2","rows":[1,2]}"#, r#"{"next":"p2","rows":[1,2]}"#),
        (r#"{"next":"p2","rows":[1,2,3]}"#, r#"{"rows":[1,2],"_capped":{"rows":{"shown":2}}}"#),
        (r#"{"rows":[1,2,3],"next":"p2"}"#, r#"{"rows":[1,2],"_capped":{"rows":{"shown":2}}}"#),
        (r#"{"m":{"a":1,"b":2,"c":3}}"#, r#"{"m":{"a":1,"b":2},"_capped":{"m":{"shown":2}}}"#),
        (r#"{"note":"ééé"}"#, r#"{"note":"ééé"}"#),
        (
            r#"{"note":"éééé","next":"p2"}"#,
            r#"{"note":"ééé","next":"p2","_capped":{"note":{"shown":3,"unit":"chars"}}}"#,
        ),
    ] {
        let (json, trace) = filtered(settings, document);
        assert_eq!(json, expected);
        assert_eq!(trace.fields.contains(&"next".into()), json.contains("p2"));
    }
}

#[test]
fn at_every_byte_limit_the_result_fits_and_its_trace_is_true() {
    let rows: Value = (0..12).map(|n| json!({ "id": n, "tags": vec!["tag"; n % 4] })).collect();
    let document = json!({ "rows": rows, "total": 12 }).to_string();
    for limit in 90..document.len() + 2 {
        let settings = format!(
            "fields = [\"rows[].id\", \"rows[].tags\", \"total\"]\nsubjects.s = \"rows[].id\"\nmax_bytes = {limit}"
        );
        let (json, trace) = filtered(&settings, &document);
        let result: Value = serde_json::from_str(&json).unwrap();
        let shown = result["rows"].as_array().unwrap().len();
        assert!(json.len() <= limit && result["total"] == 12, "{limit}: {json}");
        assert_eq!(result.get("_capped").is_none(), json == document);
        assert_eq!(json == document, limit >= document.len());
        assert!(shown == 12 || result["_capped"]["rows"]["shown"] == shown, "{json}");
        assert_eq!(trace.subjects, (0..shown).map(|n| format!("s:{n}")).collect::<Vec<_>>());
    }
    let one_long_text = json!({ "structuredContent": { "a": "x".repeat(100) } }).to_string();
    let refusal = present_result("fields = [\"a\"]\nmax_bytes = 64", &one_long_text).err().unwrap();
    assert_eq!(
        refusal.account(),
        "The result is over this tool's limit of 64 bytes, even with its lists cut. Ask for less."
    );
}

#[test]
fn json_is_found_as_servers_really_send_it() {
    let wrapped = r#"{"content":[{"type":"text","text":"{\"id\":1,\"x\":2}"}],"structuredContent":{"result":"{\"id\":1,\"x\":2}"}}"#;
    for (fields, result, expected) in [
        ("id", wrapped.to_owned(), r#"{"id":1}"#),
        ("id", texts(&["Found one:", r#" {"id":1}"#]), r#"{"id":1}"#),
        (
            "items[].id",
            texts(&[r#"{"id":1,"x":2}"#, r#"{"id":2}"#]),
            r#"{"items":[{"id":1},{"id":2}]}"#,
        ),
        ("items[].id", texts(&[r#"{"id":1}"#]), r#"{"items":[{"id":1}]}"#),
        ("items[].id", texts(&[]), r#"{"items":[]}"#),
    ] {
        assert_eq!(
            payloads(&present_result(&format!("fields = [\"{fields}\"]"), &result).unwrap()),
            [expected]
        );
    }
}

#[test]
fn what_has_no_one_meaning_is_unfilterable_and_never_quoted() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(100), "}".repeat(100));
    for result in [
        texts(&["SECRET"]),
        texts(&[r#"{"a":"SECRET""#]),
        texts(&["{}", "{}"]),
        texts(&[r#"{"a":1,"a":"SECRET"}"#]),
    ] {
        let refusal = present_result("fields = [\"a\"]", &result).err().unwrap();
        assert!(
            format!("{refusal:?}").contains("Unfilterable")
                && !format!("{refusal:?}").contains("SECRET")
        );
    }
    assert_eq!(filtered("fields = [\"a\"]", &deep).0, "{}");
    assert!(present_result("unfiltered = \"Why.\"\nbudget = \"1/day\"", &texts(&[&deep])).is_err());
}

#[test]
fn prose_is_text_blocks_only_and_capped_together() {
    let image = r#"{"content":[{"type":"text","text":"one"},{"type":"image","data":"AAAA","mimeType":"image/png"}],"structuredContent":{"a":1}}"#;
    let notice = r#"{"_capped":{"content":{"shown":1,"why":"other blocks were of a kind that cannot be shown"}}}"#;
    assert_eq!(payloads(&present_result("text = true", image).unwrap()), ["one", notice]);
    let cut =
        present_result("text = true\nmax_chars = 5", &texts(&["één", "twee", "drie"])).unwrap();
    assert_eq!(payloads(&cut), ["één", "tw", r#"{"_capped":{"text":{"shown":5,"unit":"chars"}}}"#]);
    assert_eq!((cut.structured(), &cut.trace.capped), (None, &vec!["max_chars"]));
}

#[test]
fn an_unfiltered_result_is_still_capped_and_its_fields_are_recorded() {
    let settings =
        "unfiltered = \"Evidence.\"\nbudget = \"1/day\"\nmax_items = 1\nsubjects.s = \"rows[].id\"";
    let document = r#"{"rows":[{"id":1,"bag":{"passport":"X"}},{"id":2}],"none":{}}"#;
    let result = json!({
        "structuredContent": serde_json::from_str::<Value>(document).unwrap(),
        "content": [{ "type": "text", "text": document }, { "type": "image", "data": "AAAA", "mimeType": "image/png" }],
    });
    let presented = present_result(settings, &result.to_string()).unwrap();
    let cut =
        r#"{"rows":[{"id":1,"bag":{"passport":"X"}}],"none":{},"_capped":{"rows":{"shown":1}}}"#;
    assert_eq!(payloads(&presented), [cut, "AAAA"]);
    assert_eq!(presented.trace.returned, ["rows[].id", "rows[].bag.passport", "none"]);
    assert_eq!(
        (presented.trace.fields, presented.trace.subjects),
        (vec!["$all".to_owned()], vec!["s:1".to_owned()])
    );
    assert_eq!(
        payloads(&present_result(settings, &texts(&["{ \"as\": \"it is\" }"])).unwrap()),
        ["{ \"as\": \"it is\" }"]
    );
}

/// A shared tool that reads, with these settings besides.
fn tool(settings: &str) -> std::sync::Arc<Tool> {
    let source = "[sources.app]\nkind = \"mcp\"\nurl = \"http://127.0.0.1:1/mcp\"";
    let tool = "[tools.t]\nsource = \"app\"\neffect = \"read\"\nshared = true";
    let policy =
        exeat_policy::Policy::parse(&[source, tool, settings].join("\n"), "exeat.toml".as_ref());
    policy.unwrap().tools.remove("t").unwrap()
}
