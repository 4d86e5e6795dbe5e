//! What the gateway's crates share: the operator's errors, text, JSON, rates and a deployment's files.

pub mod days;
pub mod deployment;
mod error;
pub mod escapes;
pub mod json;
pub mod rate;
pub mod schema;
pub mod subject;
pub mod text;

pub use self::{
    deployment::Deployment,
    error::{Error, Result},
};
