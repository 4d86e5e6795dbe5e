//! The calls that wait for a person, from when the core has asked until it takes their approval.
//!
//! [`Requests`] keeps them: a fleet in its database, and a lone gateway in [`LoneRequests`].
//! [`Webhook`] tells people of them, and [`Waiters`] tells a call that is held of the decision.

mod backlog;
mod lone;
mod names;
mod requests;
mod waiters;
mod webhook;

pub use self::{
    backlog::Backlog,
    lone::LoneRequests,
    names::Resemblance,
    requests::{NOTICE_CLAIM, Request, Requests, Waiting, new_id},
    waiters::Waiters,
    webhook::Webhook,
};
