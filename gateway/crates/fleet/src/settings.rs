//! The policy's `[fleet]`, with the environment and the files read.

use std::{path::Path, time::Duration};

use exeat_base::{Deployment, Result};
use exeat_policy::{Fleet, Policy, Problem};
use exeat_sources::postgres;

const MAX_NAME_BYTES: usize = 253;

#[derive(Clone)]
pub struct FleetSettings {
    pub(crate) postgres: postgres::Server,
    /// What people know this gateway by.
    pub(crate) name: String,
    /// How long it serves without hearing from the database.
    pub(crate) grace: Duration,
}

impl FleetSettings {
    pub fn of(policy: &Policy, home: &Path) -> Result<Option<Self>> {
        let settings = policy.fleet.as_ref().map(|fleet| Self::resolve(fleet, home)).transpose();
        settings.map_err(|problem| policy.report(problem.into()))
    }

    /// Reads only `[fleet]` of the deployment's policy, as [`Fleet::load`] does.
    pub fn load(deployment: &Deployment) -> Result<Option<Result<Self>>> {
        Fleet::load(deployment, |fleet| Self::resolve(fleet, &deployment.home))
    }

    fn resolve(fleet: &Fleet, home: &Path) -> Result<Self, Problem> {
        let trusted = fleet.ca_file.as_ref().map(|file| postgres::authorities(file, home));
        let url = fleet.postgres.fill(|_| None)?;
        let postgres = postgres::configure("postgres", url.trim(), trusted.transpose()?, home)
            .map_err(|(message, help)| fleet.postgres.problem(message, help))?;
        let name = match &fleet.name {
            None => whoami::hostname().ok().filter(|name| is_gateway_name(name)),
            Some(template) => {
                let name = template.fill(|_| None)?.trim().to_owned();
                Some(Some(name).filter(|name| is_gateway_name(name)).ok_or_else(|| {
                    let help = "use letters, digits, `.`, `_` and `-`, as in a host's name";
                    template.problem("this cannot be a gateway's name", help)
                })?)
            }
        };
        Ok(Self { postgres, name: name.unwrap_or("gateway".into()), grace: fleet.grace })
    }
}

fn is_gateway_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}
