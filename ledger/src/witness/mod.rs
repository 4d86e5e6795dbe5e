//! C2SP witnesses: their keys, cosignatures and protocol. No HTTP.
