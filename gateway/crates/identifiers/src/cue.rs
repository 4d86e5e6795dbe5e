//! What the words before a number say that it is.

use crate::{after, before, words::Words};

/// How far back the words are read.
const WINDOW_BYTES: usize = 72;
const WINDOW_WORDS: usize = 6;

/// A word that starts with one of these names a phone.
static PHONE_STEMS: Words = Words::new(
    "phone telef teleph téléph teléf mobil móvil movil cellul celul cellph \
    handy rufn festnetz durchwahl whatsapp hotline landline helpline msisdn portable telemóvel \
    komórk puhelin телефон моб",
);
static PHONE_WORDS: Words =
    Words::new("tel tél tlf tfno tlfn telf cel cell fone fon fax mob ph gsm sms тел");
/// These scripts have no spaces, so these may stand anywhere in a word.
const PHONE_SIGNS: [&str; 8] = ["電話", "电话", "手机", "手機", "携帯", "連絡先", "전화", "연락처"];
/// A word that starts with one of these speaks of phoning.
static CALL_STEMS: Words = Words::new(
    "call dial ring reach contact text erreich anruf ruf appel rappel joign \
    joindre llam lláme chiam contatt ligu ligar contat bereik zadzwo dzwo kontakt звон позвон",
);
/// These are followed by the number itself, where the others need a preposition.
static CALL_WORDS: Words = Words::new("call calling dial contact kontakt contacto contato bel");
static CARD_STEMS: Words = Words::new(
    "card creditcard visa mastercard amex maestro karte kreditkarte carte \
    tarjeta carta cartão cartao karta kaart карт カード",
);
/// A word that starts with one of these names a number of another kind.
static OTHER_STEMS: Words = Words::new(
    "order invoice refer ticket tracking serial account transaction booking \
    shipment parcel receipt policy contract version build amount total balance price timestamp \
    bestell rechnung auftrag kunden konto betrag artikel sendung vertrag commande factur référ \
    dossier montant pedido importe ordine fattura importo fatura factuur bedrag zamówien faktur kwota \
    заказ 注文 订单",
);
static OTHER_WORDS: Words = Words::new(
    "id ids uid ref sku isbn issn ean upc gtin imei ssn vat case item code \
    seq po txn zip sum hash siren siret nip",
);
/// These may stand between a number and the word that names it.
static FILLERS: Words = Words::new(
    "number numbers num no nr n nº º nummer numéro número numero numer is was ist \
    lautet est es è é de di del do e home work office me us moi nous номер",
);
/// These lead from a verb such as "call" to the number.
static PREPOSITIONS: Words = Words::new("at on to via unter au le al allo para pelo op pod på по");
static POSSESSIVES: Words =
    Words::new("my his her their our your meine mon son mi su mio meu mijn mój");
/// A full stop after one of these ends no sentence. Nor does it after `Kundennr` and its like.
static ABBREVIATIONS: Words = Words::new("no nos n nº º num núm ref réf refer seq txn");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cue {
    Phone,
    Card,
    /// An order, an amount or another id.
    Other,
    /// An account's number may be a card's, but is not a phone's.
    Account,
    None,
}

pub(crate) fn before_number(text: &str, start: usize) -> Cue {
    let head = before(text, start);
    let window = after(head, head.ceil_char_boundary(start.saturating_sub(WINDOW_BYTES)));
    // An earlier number has used up the words before it.
    let window = window.rsplit(|c: char| c.is_ascii_digit() || "!?;。".contains(c)).next();
    let (window, is_numbered) = (window.unwrap_or_default(), head.ends_with('#'));
    match of_words(window, is_numbered) {
        // Words that keep a number from being masked count only in its own sentence.
        Cue::Other | Cue::Account => of_words(last_sentence(window), is_numbered),
        cue => cue,
    }
}

/// A line's end is a sentence's too, unless the line is a label such as `Order:` or `Order number`.
fn last_sentence(text: &str) -> &str {
    let is_end = |&(at, sign): &(usize, &str)| {
        let (head, tail) = (before(text, at), after(text, at + sign.len()));
        let word = head.trim_end_matches(['.', '\r']).rsplit(|c: char| !c.is_alphabetic()).next();
        let word = word.unwrap_or_default().to_lowercase();
        let is = |list: &Words| word.ends_with("nr") || list.has(&word);
        match sign {
            "." => {
                let tail = tail.trim_start_matches(['"', '\'', '”', '’', '»', ')', '*', '_']);
                tail.starts_with(char::is_whitespace) && !is(&ABBREVIATIONS)
            }
            "\n" => {
                let is_label = head.trim_end().ends_with([':', '=', '#', '[', '{', '>']);
                !is_label && !is(&FILLERS) && !is(&ABBREVIATIONS) && word != "id"
            }
            _ => true,
        }
    };
    let end = text.rmatch_indices(['.', '\n', '…', '।', '؟', '۔']).find(is_end);
    end.map_or(text, |(at, sign)| after(text, at + sign.len()))
}

fn of_words(window: &str, is_numbered: bool) -> Cue {
    let window = lowercase_words(window);
    let (mut is_next_to, mut is_led_to, mut has_filler) = (true, false, false);
    for word in window.rsplit(' ').filter(|word| !word.is_empty()).take(WINDOW_WORDS) {
        let is = |list: &Words| list.has(word);
        let starts = |list: &Words| list.has_stem_of(word);
        let names_phone = is(&PHONE_WORDS)
            || starts(&PHONE_STEMS)
            || word.ends_with("phone")
            || (!word.is_ascii() && PHONE_SIGNS.iter().any(|sign| word.contains(sign)));
        let speaks_of_phoning =
            is(&CALL_WORDS) || ((is_led_to || has_filler) && starts(&CALL_STEMS));
        if (is_next_to || is_led_to) && (names_phone || speaks_of_phoning) {
            return Cue::Phone;
        } else if !is_next_to {
            if is_led_to {
                continue;
            }
            break;
        } else if starts(&CARD_STEMS) {
            return Cue::Card;
        } else if word.starts_with("account") || word.starts_with("konto") {
            return Cue::Account;
        } else if is(&OTHER_WORDS)
            || starts(&OTHER_STEMS)
            || (has_filler && ["customer", "client"].contains(&word))
        {
            return Cue::Other;
        } else if has_filler && is(&POSSESSIVES) {
            return Cue::Phone;
        } else if is(&PREPOSITIONS) {
            (is_next_to, is_led_to) = (false, true);
        } else if is(&FILLERS) {
            has_filler = true;
        } else {
            is_next_to = false;
        }
    }
    if is_numbered { Cue::Other } else { Cue::None }
}

/// Puts spaces between the words, also those of `homePhone` and `home_phone`.
fn lowercase_words(text: &str) -> String {
    let (mut words, mut last) = (String::with_capacity(text.len() + 8), ' ');
    for c in text.chars() {
        if !c.is_alphabetic() || (c.is_uppercase() && last.is_lowercase()) {
            words.push(' ');
        }
        match c.is_ascii_alphabetic() {
            true => words.push(c.to_ascii_lowercase()),
            false => words.extend(c.to_lowercase().filter(|it| it.is_alphabetic())),
        }
        last = c;
    }
    words
}
