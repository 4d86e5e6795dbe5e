//! Keeps an agent's text from acting on the terminal that shows it.

use std::borrow::Cow;

/// Spells out, as JSON would, each character that could move the cursor, reorder text or hide it.
pub fn escape(text: &str) -> String {
    escaped(text.into()).into_owned()
}

/// Does the same, and gives plain text back as it is.
pub fn escaped(text: Cow<'_, str>) -> Cow<'_, str> {
    // Without an early way out, the processor tests many bytes at once.
    if text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~')) {
        return text;
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => escaped.push_str("\\n"),
            '\r' => escaped.push_str("\\r"),
            '\t' => escaped.push_str("\\t"),
            _ if character.is_control() || is_invisible(character) => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    escaped.push_str(&format!("\\u{unit:04x}"));
                }
            }
            _ => escaped.push(character),
        }
    }
    escaped.into()
}

/// The two joiners, U+200C and U+200D, are left alone: several scripts need them to be legible.
/// So are U+FE0E and U+FE0F, which ordinary emoji have.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{061c}' | '\u{200e}' | '\u{200f}' // direction marks
            | '\u{2028}'..='\u{202e}' // line and paragraph breaks, direction overrides
            | '\u{2060}'..='\u{206f}' // invisible operators, direction isolates
            | '\u{00ad}' | '\u{200b}' | '\u{feff}' // no width
            | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' | '\u{034f}' | '\u{180e}' // fillers
            | '\u{fe00}'..='\u{fe0d}' | '\u{e0100}'..='\u{e01ef}' // variation selectors
            | '\u{fff9}'..='\u{fffb}' // annotations
            | '\u{e0000}'..='\u{e007f}' // tags, which can spell a whole hidden sentence
    )
}
