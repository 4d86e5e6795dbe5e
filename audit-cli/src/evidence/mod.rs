//! Evidence that travels: proofs, packs and exports.

pub mod check;
pub mod export;
pub mod prove;
