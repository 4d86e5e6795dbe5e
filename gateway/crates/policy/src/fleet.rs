//! `[fleet]`: the database that several gateways share.

use std::time::Duration;

use exeat_base::{Deployment, Result, deployment::read_text};

use super::{
    Problem, Template,
    problem::PolicyFile,
    reader::{Field, Read, Table},
    setting::{Setting, settings},
    template::Scope,
    units::duration,
};

/// A healthy gateway hears from the database several times within the shortest grace period.
const GRACES: std::ops::RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_mins(10);

pub(super) const SETTINGS: &[Setting] = settings! {
    postgres: Required(&Text), "Its address, best as ${NAME} from the environment.";
    ca_file: Text, "A PEM file of the authorities to trust, in place of the system's.";
    name: Text, "What people know this gateway by, as ${NAME}. By default the host's name.";
    grace: Time, default "30s",
        "How long a gateway serves without hearing from the database: 3s to 10m.";
};

pub struct Fleet {
    pub postgres: Template,
    pub ca_file: Option<Template>,
    pub name: Option<Template>,
    pub grace: Duration,
    /// The whole table as text, to tell whether a reload changes it.
    pub spelled: String,
}

impl Fleet {
    pub(super) fn read(field: Field<'_>) -> Read<Self> {
        let table = field.table()?.only(SETTINGS)?;
        let template = |field| Template::read(field, Scope::Server);
        let grace = table.value("grace", |field| {
            duration(field).ok().filter(|grace| GRACES.contains(grace)).ok_or_else(|| {
                let message = "`grace` must be a time from 3s to 10m, with its unit";
                field.problem(message, "for example, grace = \"30s\"")
            })
        })?;
        Ok(Self {
            postgres: template(table.required("postgres", "postgres = \"${FLEET_URL}\"")?)?,
            ca_file: table.optional("ca_file", template)?,
            name: table.optional("name", template)?,
            grace,
            spelled: field.spelled(),
        })
    }

    /// Reads nothing else of the policy, so that a mistake there cannot keep a leaked key alive.
    /// The outer error is for a file that cannot say whether it has the table.
    pub fn load<T>(
        deployment: &Deployment,
        resolve: impl FnOnce(&Self) -> Result<T, Problem>,
    ) -> Result<Option<Result<T>>> {
        let origin = PolicyFile::new(&deployment.policy, &read_text(&deployment.policy)?);
        let report = |problem: Problem| origin.report(problem.into());
        let document = origin.parse()?;
        let surroundings = crate::surroundings::Surroundings::of(&deployment.home);
        let table = Table::root(&document, Some(&surroundings)).get("fleet");
        Ok(table.map(|field| Self::read(field).and_then(|it| resolve(&it)).map_err(report)))
    }
}
