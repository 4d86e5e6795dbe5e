//! Passwords of several words without quotes, which only their words tell from a sentence.

use crate::{after, words::Words};

/// Words that go on for longer than this are prose.
const MAX_PHRASE_BYTES: usize = 256;
/// These make a sentence, or speak about a password.
static PROSE: Words = Words::new(
    "is are was were be been has have had do does did can cannot could must should \
    shall will would may need needs not no never please you your we it this that if when too same \
    see use enter type click choose ask contact leave set reset change changed forgot forgotten sent \
    try contain contains least minimum maximum min max characters chars letters digits length field \
    empty blank missing required optional invalid incorrect wrong expired expires denied failed \
    error unknown password passwords passphrase ist muss darf nicht bitte mindestens zeichen est doit \
    pas votre veuillez caractères es debe deve não caracteres moet niet tekens musi nie znaków",
);
/// These are in sentences and in passphrases alike.
static JOINERS: Words = Words::new("a an the and or but of to for in on at as by with from then");

/// Returns where the passphrase ends that starts at `start`, if the words there are one.
pub(crate) fn end(text: &str, start: usize) -> Option<usize> {
    let near = text.get(start..text.floor_char_boundary(start + MAX_PHRASE_BYTES))?;
    let line = near.split(|c: char| c.is_control() || "\"`<|。".contains(c)).next()?;
    let (mut words, mut length, mut has_joiner, mut is_whole) = (Vec::new(), 0, false, true);
    for written in line.split(' ') {
        let is_next_name = written.contains([':', '=']);
        if is_next_name || !written.starts_with(char::is_alphanumeric) {
            break;
        }
        let word = written.trim_end_matches(['.', ',', ';', ')', '}', ']', '\'']);
        let small = word.trim_end_matches(['!', '?']).to_lowercase();
        if PROSE.has(&small) || small.ends_with("n't") || small.ends_with("n’t") {
            is_whole = false;
            break;
        }
        has_joiner |= JOINERS.has(&small);
        length += usize::from(!words.is_empty()) + word.len();
        words.push(word);
        if word.len() < written.len() {
            break;
        }
    }
    let (first, rest) = words.split_first()?;
    let is_phrase = if length == near.len() && !after(text, start + length).is_empty() {
        false
    } else if !first.chars().all(char::is_alphabetic) {
        // One such as `hunter2` is most often the whole password.
        let is_plain = |word: &&str| word.chars().all(char::is_lowercase);
        is_whole && !has_joiner && rest.len() >= 2 && rest.iter().all(is_plain)
    } else {
        is_whole || (!has_joiner && rest.len() >= 2)
    };
    is_phrase.then_some(start + length)
}
