//! Numbers and times as messages spell them.

use jiff::Timestamp;

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn entries(number: u64) -> String {
    count(number, "entry", "entries")
}

/// Both ends are included.
pub fn entry_range(first: u64, last: u64) -> String {
    if first == last { format!("entry {first}") } else { format!("entries {first} to {last}") }
}

pub fn utc(time: Timestamp) -> String {
    format!("{} UTC", without_zone(time))
}

/// For a column whose heading names the zone.
pub fn without_zone(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}
