//! Finds the receipts in a file, however much of each reply was kept around them.

use exeat_ledger::{Anchor, Checkpoint};
use serde_json::{Deserializer, Value, value::RawValue};

/// These point to the receipt in a reply, a result, an error reply, an error, and `_meta` alone,
/// and then in a forwarded event: as OCSF, and in Splunk's envelope.
const PLACES: [&str; 8] = [
    "/result/_meta/exeat~1receipt",
    "/_meta/exeat~1receipt",
    "/error/data/exeat~1receipt",
    "/data/exeat~1receipt",
    "/exeat~1receipt",
    "/unmapped",
    "/event/unmapped",
    "/event",
];

/// Adds every receipt that it can. The error is about the first item that gave none.
pub fn parse(text: &str, anchors: &mut Vec<Anchor>) -> Result<(), String> {
    if text.parse::<Checkpoint>().is_ok() {
        return Err("it is a checkpoint, not a receipt; give it with --checkpoint".into());
    }
    let (items, syntax) = items(text);
    let mut outcome = Ok(());
    for (number, item) in (1..).zip(&items) {
        match receipt(item) {
            Ok(anchor) => anchors.push(anchor),
            Err(cause) if items.len() == 1 => outcome = Err(cause),
            Err(cause) => outcome = outcome.and(Err(format!("item {number}: {cause}"))),
        }
    }
    outcome.and(syntax)?;
    if items.is_empty() { Err("it is empty".into()) } else { Ok(()) }
}

/// Splits JSON values that are in an array or follow each other, as far as they are well-formed.
pub fn items(text: &str) -> (Vec<&RawValue>, Result<(), String>) {
    // Items stay unparsed until their turn: as values, 100,000 replies would take gigabytes.
    let mut items: Vec<&RawValue> = Vec::new();
    let syntax = Deserializer::from_str(text).into_iter().try_for_each(|value| {
        let value: &RawValue = value?;
        if value.get().starts_with('[') {
            items.extend(serde_json::from_str::<Vec<&RawValue>>(value.get())?);
        } else {
            items.push(value);
        }
        Ok::<_, serde_json::Error>(())
    });
    (items, syntax.map_err(|error| format!("it is not JSON: {error}")))
}

fn receipt(item: &RawValue) -> Result<Anchor, String> {
    let item: Value = serde_json::from_str(item.get()).map_err(|error| error.to_string())?;
    let bare = item.get("checkpoint").or(item.get("hash")).map(|_| &item);
    let receipt = PLACES.iter().find_map(|place| item.pointer(place)).or(bare);
    let receipt = receipt.ok_or("it is neither a receipt nor a reply with `exeat/receipt`")?;
    Anchor::from_receipt(receipt).map_err(|error| error.to_string())
}
