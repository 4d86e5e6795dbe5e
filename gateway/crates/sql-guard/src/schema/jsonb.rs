//! SQL that reads a text as PostgreSQL's `jsonb`, where one row that the cast refuses would fail
//! every query that reads it.

use crate::{WITHHELD, catalog::JsonTest};

/// A text that fails the `test` reads as [`WITHHELD`].
pub(super) fn parsed(text: &str, test: Option<JsonTest>) -> String {
    let mended = mended(text);
    let is_json = match test {
        None => return format!("{mended}::jsonb"),
        // Thousands of levels would overflow its stack.
        Some(JsonTest::BuiltIn) => format!(
            "CASE WHEN length({text}) - length(translate({text}, '[{{', '')) < 2000 \
             THEN pg_input_is_valid({mended}, 'jsonb') ELSE {} END",
            fits_the_grammar(&mended)
        ),
        Some(JsonTest::Patterns) => fits_the_grammar(&mended),
    };
    format!("(CASE WHEN {is_json} THEN {mended} ELSE '\"{WITHHELD}\"' END)::jsonb")
}

/// `jsonb` can hold neither a NUL nor half a surrogate pair, which JavaScript leaves at a cut, so
/// each becomes U+FFFD.
fn mended(text: &str) -> String {
    // Escaped backslashes and whole pairs are put aside first, since looking behind is quadratic.
    let rest = format!(r"replace({text}, '\\', '\u005c')");
    let rest = format!(
        r"regexp_replace({rest}, '\\u([dD][89abAB]..)\\u(?=[dD][c-fC-F])', '\\U\1\\U', 'g')"
    );
    let mended = format!(
        r"replace(regexp_replace({rest}, '\\u(?:0000|[dD][89a-fA-F]..)', '\\ufffd', 'g'), '\U', '\u')"
    );
    format!(r"(CASE WHEN strpos({text}, '\u') > 0 THEN {mended} ELSE {text} END)")
}

/// Each string becomes `\x01` and each other scalar `0`. Then the innermost lists and objects become
/// `0`, level by level up to 100, and of JSON one sign is left. `jsonb` refuses some numbers
/// with 255 digits in a row, or a longer exponent.
fn fits_the_grammar(text: &str) -> String {
    const STRING: &str = r#""(?:[^"\\\x01-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*""#;
    const SCALAR: &str =
        r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?0*[0-9]{1,4})?";
    const INNERMOST: &str =
        r"\[(?:[0\x01](?:,[0\x01])*)?\]|\{(?:\x01:[0\x01](?:,\x01:[0\x01])*)?\}";
    let form = format!(r#"replace({text} COLLATE "C", chr(1), chr(2))"#);
    let form = format!("regexp_replace({form}, '{STRING}', chr(1), 'g')");
    let form = format!("regexp_replace({form}, '[0-9]{{255}}', chr(2))");
    let form = format!(r"translate(regexp_replace({form}, '{SCALAR}', '0', 'g'), E' \t\n\r', '')");
    format!(
        "EXISTS (WITH RECURSIVE \"json#\" (form, last_length, depth) AS (SELECT {form}, 0, 0 UNION ALL \
         SELECT regexp_replace(form, '{INNERMOST}', '0', 'g'), length(form), depth + 1 FROM \"json#\" \
         WHERE length(form) <> last_length AND depth < 100) SELECT FROM \"json#\" WHERE form IN ('0', chr(1)))"
    )
}
