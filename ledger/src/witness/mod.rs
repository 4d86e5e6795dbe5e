//! C2SP witnesses: their keys, cosignatures and protocol. No HTTP.

mod cosignature;
mod handover;
mod key;
mod log;
pub mod peers;
mod request;
pub mod stored;

pub use self::{
    handover::HandoverProof,
    key::{Cosigner, WitnessKey, WitnessKeyError},
    log::{Log, Refusal},
    request::{ADD_CHECKPOINT, HAND_OVER, MAX_BODY_BYTES, Request, SIZE_TYPE, decimal},
};
