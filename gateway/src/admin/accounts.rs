//! `exeat connection` and `exeat user`: the work, whether the running gateway does it or the command.

use std::sync::Arc;

use exeat_accounts::{Accounts, Cause, Listed, Person};
use exeat_base::{Deployment, Error, Result, text::suggest};
use exeat_policy::{FREE_NAME_RULE, Flow, Policy, Tenancy, is_free_name, is_user};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{keys::offline_fleet, post_or};
use crate::guard::GuardedLedger;

pub(super) const PATH: &str = "/v1/accounts";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Task {
    List(Choice),
    End(Choice),
    Link { source: String, person: Person },
    Reset,
    Stopped,
    Stop(Person),
    Resume(Person),
}

/// The connections that match all that is given.
#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Choice {
    /// Only those at this source
    #[arg(long)]
    pub source: Option<String>,
    /// Only those of this tenant
    #[arg(long)]
    pub tenant: Option<String>,
    /// Only those of this user, in any tenant unless --tenant is given
    #[arg(long)]
    pub user: Option<String>,
}

pub(crate) async fn carry_out<T: DeserializeOwned>(
    deployment: &Deployment,
    task: Task,
) -> Result<T> {
    let alone = async |guarded: Arc<GuardedLedger>| {
        let accounts = Accounts::new(deployment, offline_fleet(deployment).await?);
        accounts.copy_stops_to(guarded.stop_files(deployment)?);
        accounts.load_stops().await?;
        work(&accounts.recording_in(&guarded.ledger), None, &task).await
    };
    let answer = post_or(deployment, PATH, &json!(task), alone).await?;
    serde_json::from_value(answer).map_err(Error::cannot("understand the running gateway"))
}

/// The tokens for `check` and `draft`, which use the same connections as the gateway.
pub(crate) async fn for_command(deployment: &Deployment) -> Result<Arc<Accounts>> {
    let connects = Policy::load(deployment).is_ok_and(|it| it.uses_flow(Flow::User));
    // A command that only looks must not join a fleet.
    let is_member = exeat_fleet::Membership::refuse_alone(deployment).is_err();
    let fleet = if connects && is_member { offline_fleet(deployment).await? } else { None };
    let accounts = Accounts::new(deployment, fleet);
    accounts.load_stops().await?;
    Ok(accounts)
}

/// `policy` is that of the running gateway, if one does the work.
pub(super) async fn work(
    accounts: &Accounts,
    policy: Option<&Policy>,
    task: &Task,
) -> Result<Value> {
    Ok(match task {
        Task::List(choice) => {
            json!(Vec::from_iter(
                accounts.connections().await?.into_iter().filter(|it| choice.has(it))
            ))
        }
        Task::End(choice) => json!(accounts.end(|it| choice.has(it), Cause::Operator).await?),
        Task::Link { source, person } => {
            json!(link(accounts, policy, source, checked(person)?).await?)
        }
        Task::Reset => json!(accounts.reset().await?),
        Task::Stopped => {
            accounts.share_stops().await?;
            json!(accounts.stops().await?)
        }
        Task::Stop(person) | Task::Resume(person) => {
            if person.tenant.is_some() && policy.is_some_and(|it| it.tenancy == Tenancy::Single) {
                return Err(Error::new("the policy has no tenants").help("leave out --tenant"));
            }
            // Another gateway may have stopped them a moment ago.
            let _ = accounts.share_stops().await;
            accounts.set_stopped(checked(person)?, matches!(task, Task::Stop(_))).await?;
            let help = "this gateway has taken it, and tells the others once it runs and the database answers";
            json!(accounts.share_stops().await.map_err(|error| error.help(help))?)
        }
    })
}

async fn link(
    accounts: &Accounts,
    policy: Option<&Policy>,
    source: &str,
    person: &Person,
) -> Result<String> {
    let policy = policy.ok_or_else(|| {
        Error::new("no gateway is running here, so a link would lead nowhere")
            .help("start `exeat serve`")
    })?;
    let mut connected = policy.sources.values().filter(|it| it.flow() == Some(Flow::User));
    let help = suggest(source, connected.clone().map(|it| it.name.as_str()));
    let found = connected.find(|it| it.name == source);
    let found = found.ok_or_else(|| {
        Error::new(format!("the running gateway has no source {source:?} with flow = \"user\""))
            .help(help)
    })?;
    match (policy.tenancy, &person.tenant) {
        (Tenancy::Multi, None) => {
            Err(Error::new("each tenant has its own users, so name one with --tenant"))
        }
        (Tenancy::Single, Some(_)) => {
            Err(Error::new("the policy has no tenants").help("leave out --tenant"))
        }
        _ => accounts.link(found, person).await,
    }
}

fn checked(person: &Person) -> Result<&Person> {
    if person.tenant.as_deref().is_some_and(|tenant| !is_free_name(tenant)) {
        Err(Error::new("--tenant is not a valid name").help(FREE_NAME_RULE))
    } else if !is_user(&person.user) {
        Err(Error::new("this is not a valid user").help("give one line of text"))
    } else {
        Ok(person)
    }
}

impl Choice {
    fn has(&self, Listed { source, person, .. }: &Listed) -> bool {
        let pairs = [
            (&self.source, Some(source)),
            (&self.tenant, person.tenant.as_ref()),
            (&self.user, Some(&person.user)),
        ];
        pairs.into_iter().all(|(wanted, own)| wanted.is_none() || wanted.as_ref() == own)
    }
}
