//! Payment cards' numbers.

use super::groups::{Group, Groups, Joint, digits, length, prefix, shape};
use crate::cue::Cue;

/// The ways in which cards print their numbers, and 8 and 8.
const SHAPES: [usize; 10] = [4444, 465, 464, 44443, 44442, 44441, 4443, 4442, 4441, 88];

pub(super) fn end(groups: &Groups<'_>, cue: &dyn Fn() -> Cue) -> Option<usize> {
    let is_card = |reading: &&[Group<'_>]| {
        // A `+` starts a phone number, but those have at most 15 digits.
        let shortest = if groups.has_plus { 16 } else { 12 };
        if !(shortest..=19).contains(&length(reading)) {
            return false;
        } else if reading.len() == 1 {
            // One id in ten passes the check, so the issuer's digits or the words must agree.
            return passes_luhn(reading)
                && match cue() {
                    Cue::Card => true,
                    Cue::Other => false,
                    _ => has_issuer(reading) && !groups.is_in_word,
                };
        }
        let is_printed = SHAPES.contains(&shape(reading))
            && reading.iter().all(|it| it.joint != Joint::Slash && !it.is_bracketed);
        let is_whole = !groups.is_in_word && groups.follows != Some(4);
        match (is_printed, passes_luhn(reading)) {
            (true, true) => (is_whole && has_issuer(reading)) || cue() == Cue::Card,
            (false, true) => has_issuer(reading) && cue() == Cue::Card,
            // A number with a slip in it still gives most of the card away.
            (_, false) => matches!(shape(reading), 4444 | 465) && cue() == Cue::Card,
        }
    };
    // What follows sixteen digits is more often a date or a code than the rest of a longer number.
    let usual = groups.readings().filter(|it| length(it) == 16 && passes_luhn(it)).find(is_card);
    Some(usual.or_else(|| groups.readings().find(is_card))?.last()?.end)
}

fn passes_luhn(groups: &[Group<'_>]) -> bool {
    let weighted = digits(groups).rev().enumerate().map(|(place, digit)| match place % 2 {
        0 => u32::from(digit),
        _ => u32::from(digit * 2 % 10 + digit / 5),
    });
    weighted.sum::<u32>() % 10 == 0
}

/// Whether a network issues numbers of this length that start in this way.
fn has_issuer(groups: &[Group<'_>]) -> bool {
    matches!(
        (prefix(groups, 4), length(groups)),
        (4000..=4999, 13 | 16 | 19)                          // Visa
            | (2200..=2720 | 5000..=5899, 16)                // Mastercard, Mir, Maestro
            | (3400..=3499 | 3700..=3799, 15)                // American Express
            | (3000..=3059 | 3095 | 3600..=3699 | 3800..=3999, 14 | 16) // Diners Club
            | (1800 | 2131, 15)                              // JCB's older cards
            // Maestro has every length, but barcodes of 13 digits start in the same ways.
            | (5000..=5099 | 5600..=5899 | 6304 | 6390..=6399 | 6700..=6799, 12 | 14..=19)
            | (3500..=3599 | 6000..=6999, 16 | 19)           // JCB, Discover, UnionPay, RuPay
            | (8100..=8299 | 8600 | 9000..=9999, 16) // RuPay, Uzcard, national networks
    )
}
