//! Whether a reader would take an approver's name for that of the call's user.

use std::collections::BTreeSet;

use exeat_base::text::spelled_out;
use unicode_normalization::{
    UnicodeNormalization,
    char::{canonical_combining_class, is_combining_mark},
};
use unicode_security::skeleton;

/// Small capitals, and letters with a hook or a bar, that Unicode does not lead back to their letter.
const VARIANTS: &str = "aᴀȺᶏ bʙᴃɃᵬᶀ cᴄƈȻɕ dᴅᴆȡᵭᶁᶑ eᴇᶒ fꜰᶂ gɢʛ hʜ iɪᶖ jᴊʝ kᴋĸᶄ lʟᴌĿŀȴȽɬᶅ mᴍʍᶆ nɴȠȵᶇ oᴏ \
    pᴘᵱᶈ qꞯɋ rʀɾᵳᶉ sꜱȿᶊ tᴛȶʈ uᴜᶙ vᴠƲ wᴡ xᶍ yʏỾ zᴢɀʑᶎ";

/// Why a name may not approve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resemblance {
    /// It has other accents, or other letters that look the same. It may be another person's.
    LookAlike,
    /// It differs at most in case, encoding and characters that leave no mark.
    Same,
}

impl Resemblance {
    pub fn of(one: &str, other: &str) -> Option<Self> {
        if exeat_ledger::read_alike(one, other) {
            return Some(Self::Same);
        }
        let alike = |one: &str, other: &str| can_look_like(one, other) || can_look_like(other, one);
        // The names as written count too, since a mark may stand for a letter, as Telugu's `ం` for `o`.
        (alike(one, other) || alike(&bare(one), &bare(other))).then_some(Self::LookAlike)
    }
}

/// Says whether `name`, with any of its letters in either case, looks like `other`. Folding the case
/// first would not do: Cyrillic `В` looks like `B`, and its small letter does not look like `b`.
fn can_look_like(name: &str, other: &str) -> bool {
    let other = shape(other);
    let mut rests = BTreeSet::from([other.as_str()]);
    for letter in name.nfd() {
        let cases =
            [letter.to_string(), letter.to_lowercase().collect(), letter.to_uppercase().collect()];
        let shapes = cases.map(|it| shape(&it));
        let after =
            rests.iter().flat_map(|&rest| shapes.iter().map(move |it| rest.strip_prefix(it)));
        rests = after.flatten().collect();
    }
    rests.contains("")
}

/// Gives the skeleton of UTS 39, without accents, spaces and all else that leaves no mark.
fn shape(text: &str) -> String {
    // Skeletons leave most wide and circled letters as they are. They come first all the same,
    // since `ϲ` looks like `c` and decomposes to `ς`.
    let plain: String = skeleton(text).nfkd().collect();
    let leaves_mark = |c: &char| !c.is_whitespace() && spelled_out(&c.to_string()).starts_with(*c);
    let plain: String = skeleton(&plain).filter(|&c| !is_accent(c)).map(plain_letter).collect();
    skeleton(&plain).filter(leaves_mark).collect()
}

/// Gives a name with plain letters, and no mark of any script on a Latin, Greek or Cyrillic one.
fn bare(name: &str) -> String {
    let mut bare = String::new();
    for c in name.nfd().map(plain_letter).nfkd() {
        if !is_combining_mark(c) || bare.ends_with(|last| last >= '\u{530}') {
            bare.push(c);
        }
    }
    bare
}

/// The marks of Japanese and of South and Southeast Asia spell other sounds, so they are not accents.
fn is_accent(c: char) -> bool {
    !matches!(canonical_combining_class(c), 0 | 7..=9 | 84..=132)
}

fn plain_letter(c: char) -> char {
    let variants = VARIANTS.split(' ').find(|it| it.contains(c));
    variants.and_then(|it| it.chars().next()).unwrap_or(c)
}

#[cfg(test)]
mod tests {
    use super::{Resemblance::*, *};

    fn check(expected: Option<Resemblance>, pairs: &[(&str, &str)]) {
        for (one, other) in pairs {
            assert_eq!(Resemblance::of(one, other), expected, "{one:?} and {other:?}");
            assert_eq!(Resemblance::of(other, one), expected, "{other:?} and {one:?}");
        }
    }

    #[test]
    fn another_case_or_encoding_is_the_same_name() {
        check(
            Some(Same),
            &[("ann", " ANN"), ("José", "JOSE\u{301}"), ("ann", "\u{ff41}n\u{200d}n")],
        );
    }

    #[test]
    fn letters_of_any_script_and_case_look_alike() {
        let pairs = [
            ("ann", "\u{430}nn"),
            ("bob", "\u{412}\u{3bf}b"),
            ("img", "\u{406}\u{41c}\u{261}"),
            ("вера", "Bepa"),
            ("lisa", "Iisa"),
            ("arnold", "Amold"),
            ("u-10", "\u{ff55}\u{2010}lO"),
            ("cole", "\u{3f2}ole"),
            ("zoë", "zo\u{451}"),
            ("ann", "\u{430}\u{180b}n\u{200a}n\u{fff9}\u{2800}"),
        ];
        check(Some(LookAlike), &pairs);
    }

    #[test]
    fn accents_and_small_capitals_make_no_other_name() {
        let pairs = [
            ("alice.hill", "alíce.hill"),
            ("alice.hill", "ᴀʟɪᴄᴇ.ʜɪʟʟ"),
            ("Alice.Hill", "ᴀ\u{301}ʟɪᴄᴇ.\u{43d}ɪłʟ"),
            ("alice", "a\u{20dd}li\u{e34}ƈe"),
            ("abcdefghijklmnopqrstuvwyz", "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢ"),
            ("José", "JOSÈ"),
            ("soren", "Søren"),
            ("bob", "Боб"),
            ("bob", "b\u{c02}b"),
            ("محمد", "مُحَمَّد"),
        ];
        check(Some(LookAlike), &pairs);
    }

    #[test]
    fn names_that_a_reader_can_tell_apart_are_different() {
        let pairs = [
            ("ann", "anna"),
            ("u-17", "u-18"),
            ("jli", "jil"),
            ("राम", "रमा"),
            ("かき", "かぎ"),
            ("Иван", "Ivan"),
            ("Иван", "bob"),
            ("王伟", "王薇"),
        ];
        check(None, &pairs);
    }
}
