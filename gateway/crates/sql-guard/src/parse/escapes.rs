//! The value of a string or quoted name, in the engines where a backslash starts an escape.

use std::str::Chars;

use crate::refusal::{Result, refuse};

/// ClickHouse keeps the backslash of an escape that it does not know, so `'\d'` is a regular
/// expression's digit. The tokenizer would drop it.
pub(super) fn in_clickhouse(raw: &str, quote: char) -> Result<String> {
    unescaped(raw, quote, |letter, rest, text| {
        match letter {
            'N' => {}
            'x' => match u8::from_str_radix(&rest.take(2).collect::<String>(), 16) {
                Ok(byte) if byte.is_ascii() => text.push(byte.into()),
                _ => {
                    return refuse!(
                        Unsupported,
                        "Write characters beyond ASCII as themselves, not as \\x escapes."
                    );
                }
            },
            '\\' | '\'' | '"' | '`' | '/' | '=' | '\0'..='\x1f' => text.push(letter),
            _ => match control(letter, "abefnrtv0", "\x07\x08\x1b\x0c\n\r\t\x0b\0") {
                Some(control) => text.push(control),
                None => text.extend(['\\', letter]),
            },
        }
        Ok(())
    })
}

/// The tokenizer would read `\a` and `\f` as control characters, which in MySQL they are not.
pub(super) fn in_mysql(raw: &str, quote: char) -> Result<String> {
    unescaped(raw, quote, |letter, _, text| {
        match letter {
            '%' | '_' => text.extend(['\\', letter]),
            _ => text.push(control(letter, "0bnrtZ", "\0\x08\n\r\t\x1a").unwrap_or(letter)),
        }
        Ok(())
    })
}

/// Reads a doubled quote as one. `escape` gets the character after each backslash and those that
/// follow it, and adds the escape's value to the text.
fn unescaped(
    raw: &str,
    quote: char,
    escape: impl Fn(char, &mut Chars<'_>, &mut String) -> Result<()>,
) -> Result<String> {
    let (mut text, mut chars) = (String::new(), raw.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => escape(chars.next().unwrap_or('\\'), &mut chars, &mut text)?,
            _ if c == quote => text.extend(chars.next()),
            _ => text.push(c),
        }
    }
    Ok(text)
}

fn control(letter: char, letters: &str, controls: &str) -> Option<char> {
    controls.chars().nth(letters.find(letter)?)
}
