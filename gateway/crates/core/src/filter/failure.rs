//! Answers that report a failure inside a success, as `200 {"ok": false}` and GraphQL's do.

use std::{collections::BTreeMap, sync::LazyLock};

use exeat_policy::{Action, Effect, FailureAnswers, Node, Release, Tool};
use regex::{Regex, bytes};
use serde_json::{Value, value::RawValue};

use super::result::ToolResult;

const FLAGS: [&str; 6] = ["ok", "success", "succeeded", "successful", "issuccess", "issuccessful"];
const ERRORS: [&str; 4] = ["error", "errors", "errormessage", "usererrors"];
const FAILED_STATUSES: [&str; 4] = ["error", "fail", "failed", "failure"];
/// What an error comes wrapped in. An object with any other member is a record, such as a job's,
/// whose `error` is data.
const WRAPPING: &str = "ok success succeeded successful error errors errormessage errorcode \
    errordescription message msg code status statuscode detail details reason \
    extensions meta requestid traceid timestamp documentationurl warning warnings jsonrpc \
    issuccess issuccessful usererrors errmsg errormsg errcode errortype";
/// Records have members of these names too, so they wrap an error only beside [`is_weak_sign`].
const DOUBTFUL_WRAPPING: [&str; 5] = ["type", "title", "instance", "path", "body"];
/// The most objects around a failure, as in GraphQL's `{"data": {"addCar": {"userErrors": …}}}`.
const ENVELOPES: usize = 2;

/// Matches any sign of failure in a lowercase text, so that most answers are not read twice. A
/// search that ignored case would take five times as long.
#[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
static SIGN: LazyLock<bytes::Regex> = LazyLock::new(|| {
    let sign = r#"(?-u)err(?:or|_?code)|fail|could|unable|cannot|traceback|(?:ok|succe[a-z]+)\\?"(?:\s|\\n)*:|(?:status|code)\\?"\s*:\s*\\?"?[45]"#;
    bytes::Regex::new(sign).expect("a valid pattern")
});
#[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
static FAILED_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    let start = r"(?i)^\W{0,8}(?:error|an (?:\w+ )?error|failed|failure|could(?: not|n't)|cannot|unable to|traceback)\b";
    Regex::new(start).expect("a valid pattern")
});

/// A failure that an answer reports. Where a variant holds a text, that is the answer's.
pub(super) enum Failure {
    /// The policy says that such an answer means that nothing was done.
    Declared(String),
    /// It has the form of a failure, and nothing is known of what was done.
    Apparent(String),
    /// A read's answer has GraphQL's `errors` beside its data.
    Partial,
}

/// An object's members, by their names in lowercase and without `_`, each with its own spelling.
type Members<'a> = BTreeMap<String, (String, &'a RawValue)>;

/// Returns the failure that `result` reports, if any. `json` is the text of `result`.
pub(super) fn find(tool: &Tool, result: &ToolResult<'_>, json: &[u8]) -> Option<Failure> {
    let FailureAnswers::Usual(declared) = &tool.failure else { return None };
    // A file that holds an error is a document like any other.
    if matches!(tool.action, Action::File)
        || (declared.is_empty() && !SIGN.is_match(&json.to_ascii_lowercase()))
    {
        return None;
    }
    let is_write = tool.effect != Effect::Read;
    let node =
        if let Release::Fields(selection) = &tool.release { Some(&selection.root) } else { None };
    result.wholes().find_map(|answer| {
        let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(&answer) else {
            // A write's prose usually stays in, and the agent would be told `{"ok": true}` instead.
            let stays_in = matches!(tool.release, Release::Nothing | Release::Fields(_));
            let items = node.and_then(|root| root.key("items"));
            let failed = is_write
                && ((stays_in && FAILED_PROSE.is_match(&answer))
                    || holds_failure(&answer, items, ENVELOPES));
            return failed.then(|| Failure::Apparent(answer.into()));
        };
        if declared.iter().any(|pattern| pattern.matches(&members)) {
            return Some(Failure::Declared(answer.to_string()));
        }
        let members = by_plain_names(members);
        judge(&members, node, is_write, &answer).or_else(|| {
            let failed = is_write && wraps_failure(&members, node, ENVELOPES);
            failed.then(|| Failure::Apparent(answer.to_string()))
        })
    })
}

fn by_plain_names(members: BTreeMap<String, &RawValue>) -> Members<'_> {
    let plain = |(key, value): (String, _)| (key.to_lowercase().replace('_', ""), (key, value));
    members.into_iter().map(plain).collect()
}

/// Whether an object is only an envelope, such as `{"result": …}`, around a failure.
fn wraps_failure(members: &Members<'_>, node: Option<&Node>, envelopes: usize) -> bool {
    let mut contents = members.iter().filter(|(key, _)| !is_wrapping(key, members));
    let (Some((_, (key, value))), None) = (contents.next(), contents.next()) else { return false };
    envelopes > 0 && holds_failure(value.get(), node.and_then(|it| it.key(key)), envelopes - 1)
}

/// Whether a part of a write's answer is a failure, or a batch's list with one in it. It is judged
/// as a read's answer is, since it may also be a record that the write has made.
fn holds_failure(json: &str, node: Option<&Node>, envelopes: usize) -> bool {
    let is_failure = |json: &str, node| {
        serde_json::from_str(json).map(by_plain_names).is_ok_and(|members| {
            judge(&members, node, false, "").is_some() || wraps_failure(&members, node, envelopes)
        })
    };
    match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(items) => {
            items.iter().any(|item| is_failure(item.get(), node.and_then(|it| it.each.as_deref())))
        }
        Err(_) => is_failure(json, node),
    }
}

/// Decides whether an object reports a failure. `node` is what the policy names in it, if anything.
fn judge(
    members: &Members<'_>,
    node: Option<&Node>,
    is_write: bool,
    answer: &str,
) -> Option<Failure> {
    let with = |keys: &[&str], holds: fn(&str) -> bool| {
        let found = keys.iter().filter_map(|key| members.get(*key));
        found.filter(|(_, value)| holds(value.get())).map(|(key, _)| key).collect::<Vec<_>>()
    };
    let denials = with(&FLAGS, |flag| ["false", r#""false""#].contains(&flag));
    let errors = with(&ERRORS, |error| !is_empty(error));
    let statuses = with(&["status"], |status| {
        FAILED_STATUSES.iter().any(|failed| status.trim_matches('"').eq_ignore_ascii_case(failed))
    });
    let names = |key: &str| node.map(|it| it.key(key).is_some_and(|node| node.releases));
    // A sign that the policy lets out is data that the operator expects, and the agent sees it.
    let is_named = |key: &&String| names(key) == Some(true);
    let is_shown = match (denials.as_slice(), statuses.as_slice()) {
        ([], []) => errors.iter().all(is_named),
        ([], statuses) => statuses.iter().all(is_named),
        (denials, _) => !is_write && denials.iter().chain(&errors).all(is_named),
    };
    let is_affirmed = denials.is_empty() && !with(&FLAGS, |flag| flag == "true").is_empty();
    let signs = members.iter().filter(|(key, (_, value))| is_weak_sign(key, value.get()));
    let is_bare_error = signs.map(|(_, (key, _))| key).any(|key| !is_named(&key))
        && denials.iter().chain(&errors).chain(&statuses).all(|key| !is_named(key))
        && members.iter().all(|(key, (_, value))| {
            is_wrapping(key, members)
                || DOUBTFUL_WRAPPING.contains(&key.as_str())
                || is_weak_sign(key, value.get())
                || is_empty(value.get())
        });
    if is_bare_error && !is_affirmed {
        return Some(Failure::Apparent(answer.into()));
    } else if is_shown || is_affirmed {
        return None;
    }

    let has_data = members.iter().any(|(key, (spelled, value))| {
        !is_wrapping(key, members) && names(spelled) != Some(false) && !is_empty(value.get())
    });
    let is_plain_denial = !errors.is_empty() && !denials.iter().all(is_named);
    if is_write || !has_data || is_plain_denial {
        return Some(Failure::Apparent(answer.into()));
    }
    let is_graphql =
        members.keys().all(|key| ["data", "errors", "extensions"].contains(&key.as_str()));
    is_graphql.then_some(Failure::Partial)
}

fn is_wrapping(key: &str, members: &Members<'_>) -> bool {
    WRAPPING.split(' ').any(|word| word == key) || (key == "id" && members.contains_key("jsonrpc"))
}

/// Whether a member tells of a failure, in a way that a record's member could also be written.
fn is_weak_sign(key: &str, json: &str) -> bool {
    let text = json.trim_matches('"');
    let is_among = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match key {
        "status" | "statuscode" | "code" => text.parse().is_ok_and(|it| (400..600).contains(&it)),
        "stat" | "result" | "type" | "object" => is_among(&FAILED_STATUSES),
        "errcode" | "errorcode" => {
            !is_empty(json)
                && !is_among(&["200", "ok", "success", "none"])
                && text.bytes().any(|digit| digit != b'0')
        }
        _ => FLAGS.contains(&key) && text == "0",
    }
}

/// Whether a value says nothing: `null`, `false`, 0, `""`, `[]`, or an object of nulls, as
/// GraphQL's `data` is when each of its fields has failed.
fn is_empty(json: &str) -> bool {
    const LONGEST_EMPTY: usize = 4096;
    json.len() <= LONGEST_EMPTY
        && match serde_json::from_str(json) {
            Ok(Value::Object(members)) => members.values().all(Value::is_null),
            Ok(Value::Array(items)) => items.is_empty(),
            _ => ["null", "false", "0", r#""""#].contains(&json),
        }
}
