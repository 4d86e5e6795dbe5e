//! MySQL's and MariaDB's own syntax, in terms that the parser knows.
//!
//! Their `||` means OR and is respelled so. That frees it to be *glue*: it joins a marker to an
//! operand, and the rewriter writes it as nothing. Operators keep their order, so `BINARY name`
//! passes through the parser as `marker || name`, and comes out as it went in.

use sqlparser::{
    keywords::Keyword as K,
    tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace, Word},
};

use super::{
    TIME_UNITS, escapes, is_among,
    marker::marker,
    respell::{Stream, keyword},
};
use crate::{
    Dialect,
    refusal::{Result, not_read_only, refuse, unsupported},
};

/// The words of the types that a value may be cast to, or that a column of JSON_TABLE may have.
pub(crate) const TYPE_WORDS: &str = "bigint binary bool boolean char character date datetime dec \
    decimal double float int integer json longtext nchar numeric precision real signed smallint \
    text time timestamp tinyint unsigned uuid varchar year";
const GLUE: Token = Token::StringConcat;
const CHARACTER_SETS: &str = "utf8 utf8mb3 utf8mb4 ascii binary latin1 latin2 utf16 utf32";
const COMPOUND_UNITS: &str = "year_month day_hour day_minute day_second day_microsecond \
    hour_minute hour_second hour_microsecond minute_second minute_microsecond second_microsecond";
/// These only advise the planner.
const MODIFIERS: &str = "straight_join high_priority sql_small_result sql_big_result \
    sql_buffer_result sql_cache sql_no_cache sql_calc_found_rows";

/// Refuses the comments that one server runs as SQL and another does not.
pub(super) fn check_comments(sql: &str) -> Result<()> {
    if !sql.contains("/*!") && !sql.contains("/*M!") {
        return Ok(());
    }
    // The tokenizer would open MySQL's kind without a trace, and leaves MariaDB's shut.
    let sql = sql.replace("/*!", "/*M!");
    let tokens = Tokenizer::new(Dialect::Mysql.grammar(), &sql).tokenize().unwrap_or_default();
    let runs = |token: &Token| matches!(token, Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with("M!"));
    if tokens.iter().any(runs) {
        unsupported("A comment that starts with /*! or /*M!")
    } else {
        Ok(())
    }
}

/// Gives strings and quoted names their values, and refuses variables, which outlast a statement.
pub(super) fn read_tokens(tokens: &mut [TokenWithSpan]) -> Result<()> {
    for TokenWithSpan { token, .. } in tokens {
        match token {
            Token::SingleQuotedString(raw) | Token::NationalStringLiteral(raw) => {
                *token = Token::SingleQuotedString(escapes::in_mysql(raw, '\'')?);
            }
            Token::DoubleQuotedString(raw) => {
                *token = Token::SingleQuotedString(escapes::in_mysql(raw, '"')?);
            }
            Token::Word(Word { value, quote_style: Some(_), .. }) => {
                *value = value.replace("``", "`");
            }
            other if *other == Token::Assignment || other.to_string().contains('@') => {
                return unsupported("A variable");
            }
            _ => {}
        }
    }
    Ok(())
}

/// Rewrites the next tokens if a rule applies, and says whether one did.
pub(super) fn respell(stream: &mut Stream) -> Result<bool> {
    match [stream.word(0), stream.word(1)] {
        [K::FULL, K::JOIN | K::OUTER] => refuse!(
            Unsupported,
            "MySQL has no FULL JOIN. Write a LEFT JOIN, and add the other side's unmatched rows with UNION ALL."
        ),
        [K::LOCK, K::IN] => not_read_only(),
        [K::INTO, _] if stream.is(1, "OUTFILE") || stream.is(1, "DUMPFILE") => not_read_only(),
        _ => Ok(operator(stream)
            || arrow(stream)
            || introducer(stream)
            || conversion(stream)
            || unit(stream)
            || advice(stream)
            || join(stream)),
    }
}

fn operator(stream: &mut Stream) -> bool {
    let word = Token::make_keyword;
    let is_infix = stream.follows_operand()
        && !matches!(keyword(stream.last()), K::AS | K::DISTINCT | K::BETWEEN | K::CASE | K::LIKE)
        && !matches!(keyword(stream.last()), K::INTERVAL | K::ALL);
    match stream.peek(0) {
        // This is glue that an earlier rule put ahead.
        Token::StringConcat if matches!(stream.peek(1), Token::Word(Word { value, quote_style: None, .. }) if value.starts_with('#')) => {
            stream.keep(2)
        }
        Token::StringConcat => stream.replace(1, [word("OR")]),
        Token::Overlap => stream.replace(1, [word("AND")]),
        Token::ExclamationMark => stream.replace(1, [marker("!"), GLUE]),
        // XOR binds more loosely than AND, and to the parser more tightly.
        _ if stream.is(0, "XOR") => stream.replace(1, [word("OR"), marker("XOR"), word("OR")]),
        _ if stream.is(0, "DIV") => stream.replace(1, [Token::Mul, marker("DIV"), Token::Mul]),
        _ if stream.is(0, "MOD") && is_infix => stream.replace(1, [Token::Mod]),
        _ if stream.is(0, "SOUNDS") && stream.word(1) == K::LIKE && is_infix => {
            stream.replace(2, [GLUE, marker("SOUNDS LIKE"), GLUE])
        }
        _ if stream.is(0, "MEMBER") && stream.word(1) == K::OF => {
            stream.replace(2, [GLUE, marker("MEMBER OF"), GLUE])
        }
        // The parser would take all that follows for its operand.
        _ if stream.word(0) == K::BINARY && keyword(stream.last()) != K::AS => {
            stream.replace(1, [marker("BINARY"), GLUE])
        }
        _ if is_word_among(stream, 0, "utc_date utc_time utc_timestamp")
            && *stream.peek(1) != Token::LParen =>
        {
            stream.keep(1) && stream.replace(0, [Token::LParen, Token::RParen])
        }
        _ => false,
    }
}

/// Rewrites `column->'path'` and `column->>'path'` as the calls that they stand for, which MariaDB
/// has too.
fn arrow(stream: &mut Stream) -> bool {
    let is_word = |place| matches!(stream.peek(place), Token::Word(_));
    if !is_word(0) || *stream.last() == Token::Period {
        return false;
    }
    let mut length = 1;
    while *stream.peek(length) == Token::Period && is_word(length + 1) {
        length += 2;
    }
    let calls: &[&str] = match [stream.peek(length), stream.peek(length + 1)] {
        [Token::Arrow, Token::SingleQuotedString(_)] => &["json_extract"],
        [Token::LongArrow, Token::SingleQuotedString(_)] => &["json_unquote", "json_extract"],
        _ => return false,
    };
    stream.replace(0, calls.iter().flat_map(|name| [Token::make_word(name, None), Token::LParen]))
        && stream.keep(length)
        && stream.replace(1, [Token::Comma])
        && stream.keep(1)
        && stream.replace(0, calls.iter().map(|_| Token::RParen))
}

/// Rewrites the name of a character set before a string. Strings are in UTF-8 anyway.
fn introducer(stream: &mut Stream) -> bool {
    let (Token::Word(word), Token::SingleQuotedString(_)) = (stream.peek(0), stream.peek(1)) else {
        return false;
    };
    let name = word.value.strip_prefix('_').filter(|_| word.quote_style.is_none());
    match name.and_then(|name| listed(name, CHARACTER_SETS)) {
        Some(name) if name.starts_with("utf8") => stream.replace(1, []),
        Some(name) => stream.replace(1, [marker(&format!("_{name}")), GLUE]),
        None => false,
    }
}

/// Rewrites `CONVERT(value, type)` as a cast, and glues a character set to its value.
fn conversion(stream: &mut Stream) -> bool {
    let is_cast = stream.is(0, "CAST");
    if !(is_cast || stream.is(0, "CONVERT")) || *stream.peek(1) != Token::LParen {
        return false;
    }
    let at = stream.find(2, |stream, at| {
        matches!(stream.word(at), K::AS | K::USING) || *stream.peek(at) == Token::Comma
    });
    let end = stream.find(at, |_, _| false);
    let name = match stream.peek(end.saturating_sub(1)) {
        Token::Word(word) if end > at + 1 => listed(&word.value, CHARACTER_SETS),
        _ => None,
    };
    let names_set = end > at + 3 && (stream.is(end - 2, "CHARSET") || stream.is(end - 2, "SET"));
    let length = match [stream.peek(at + 2), stream.peek(at + 3)] {
        [Token::LParen, Token::Number(digits, _)] => digits.parse::<u32>().ok(),
        _ => None,
    };
    let (function, words) = match name {
        Some(name) if stream.word(at) == K::USING && end == at + 2 => {
            ("convert", format!("USING {name}"))
        }
        Some(name) if names_set && stream.is(at + 1, "CHAR") => {
            let length = length.map(|length| format!("({length})")).unwrap_or_default();
            ("convert", format!(", CHAR{length} CHARACTER SET {name}"))
        }
        _ if !is_cast && *stream.peek(at) == Token::Comma => {
            return stream.replace_ahead(at, 1, Token::make_keyword("AS"))
                && stream.replace(1, [Token::make_keyword("CAST")]);
        }
        _ => return false,
    };
    stream.replace_ahead(at, end - at, marker(&words))
        && stream.replace_ahead(at, 0, GLUE)
        && stream.replace(1, [plain_name(function)])
}

/// Makes markers of the units of time that the parser lacks, or would take for columns.
fn unit(stream: &mut Stream) -> bool {
    let unit_at = |place, units| match stream.peek(place) {
        Token::Word(word) if word.quote_style.is_none() => listed(&word.value, units),
        _ => None,
    };
    let is_called = *stream.peek(1) == Token::LParen;
    if is_called && is_word_among(stream, 0, "timestampadd timestampdiff") {
        let unit = unit_at(2, TIME_UNITS).or(unit_at(2, "microsecond"));
        return unit.is_some_and(|unit| stream.keep(2) && stream.replace(1, [marker(unit)]));
    } else if is_called && stream.word(0) == K::EXTRACT && stream.word(3) == K::FROM {
        return unit_at(2, COMPOUND_UNITS).is_some_and(|unit| {
            let words = marker(&format!("{unit} FROM"));
            stream.replace(4, [plain_name("extract"), Token::LParen, words, GLUE])
        });
    } else if stream.word(0) != K::INTERVAL {
        return false;
    }
    // The amount of such an interval is a literal or a column.
    let found = (2..=4).find_map(|at| Some((at, unit_at(at, COMPOUND_UNITS)?)));
    let is_simple = |at: usize| {
        at == 2
            || *stream.peek(at - 2) == Token::Period
            || (at == 3 && *stream.peek(1) == Token::Minus)
    };
    found.filter(|(at, _)| is_simple(*at)).is_some_and(|(at, unit)| {
        stream.replace(1, [marker("INTERVAL"), GLUE])
            && stream.keep(at - 1)
            && stream.replace(1, [GLUE, marker(unit)])
    })
}

/// Drops what changes no answer: advice to the planner, and `FROM DUAL`.
fn advice(stream: &mut Stream) -> bool {
    let starts_list = matches!(keyword(stream.last()), K::SELECT | K::DISTINCT | K::ALL);
    match [stream.word(0), stream.word(1)] {
        _ if starts_list && is_word_among(stream, 0, MODIFIERS) => stream.replace(1, []),
        _ if starts_list && stream.is(0, "DISTINCTROW") => {
            stream.replace(1, [Token::make_keyword("DISTINCT")])
        }
        [K::FROM, _] if stream.is(1, "DUAL") => stream.replace(2, []),
        [K::USE | K::FORCE | K::IGNORE, K::INDEX | K::KEY] => {
            let open = (2..=5).find(|at| *stream.peek(*at) == Token::LParen);
            open.is_some_and(|open| stream.replace(stream.find(open + 1, |_, _| false) + 1, []))
        }
        _ => false,
    }
}

/// JOIN, CROSS JOIN and STRAIGHT_JOIN are one. Without an ON of its own it joins from the left,
/// where the parser would nest the joins after it.
fn join(stream: &mut Stream) -> bool {
    let has_side = matches!(keyword(stream.last()), K::LEFT | K::RIGHT | K::OUTER | K::NATURAL);
    let length = match [stream.word(0), stream.word(1)] {
        [K::INNER | K::CROSS, K::JOIN] => 2,
        [K::JOIN | K::STRAIGHT_JOIN, _] => 1,
        _ => return false,
    };
    if has_side {
        return stream.keep(length);
    }
    let (mut open, mut at) = (1, length);
    while open > 0 {
        at = stream.find(at, |stream, at| {
            matches!(stream.word(at), K::JOIN | K::STRAIGHT_JOIN | K::NATURAL | K::ON | K::USING)
                || matches!(stream.word(at), K::SELECT | K::DUPLICATE)
                || *stream.peek(at) == Token::Comma
        });
        match stream.word(at) {
            K::JOIN | K::STRAIGHT_JOIN => open += 1,
            K::ON | K::USING => open -= 1,
            K::NATURAL => at = stream.find(at, |stream, at| stream.word(at) == K::JOIN),
            _ => return stream.replace(length, ["CROSS", "JOIN"].map(Token::make_keyword)),
        }
        at += 1;
    }
    stream.replace(length, [Token::make_keyword("JOIN")])
}

/// Our own spelling of `word`, if it is one of the `words`.
fn listed(word: &str, words: &'static str) -> Option<&'static str> {
    words.split_whitespace().find(|known| known.eq_ignore_ascii_case(word))
}

fn is_word_among(stream: &Stream, place: usize, words: &str) -> bool {
    matches!(stream.peek(place), Token::Word(word) if stream.is(place, &word.value) && is_among(&word.value, words))
}

/// A function's name that the parser must not take for a keyword.
fn plain_name(name: &str) -> Token {
    Token::Word(Word { value: name.into(), quote_style: None, keyword: K::NoKeyword })
}
