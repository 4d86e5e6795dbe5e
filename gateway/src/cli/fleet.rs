//! `exeat fleet`.

use std::sync::Arc;

use clap::Subcommand;
use exeat_base::{Deployment, Error, Result, text::count};
use exeat_fleet::{
    Database, Fleet, FleetCoordinator, FleetSettings, JoinError, JoinOptions, Membership,
    gateways::{Member, depart, members, named},
};
use exeat_policy::Policy;
use jiff::Timestamp;
use tokio::task::block_in_place;

use super::{columns, note, say, to_the_second};
use crate::{
    admin::{Keys, ledger::settle_orders},
    archive::Archive,
    counts::Counts,
    guard::GuardedLedger,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the gateways that have joined
    List {
        /// Print their ledgers' public keys instead, one a line
        #[arg(long)]
        keys: bool,
    },
    /// Join the policy's fleet, as a first `exeat serve` does, or come back to it
    Join {
        /// Take the fleet's secrets, though that changes this deployment's pseudonyms
        #[arg(long)]
        take_secrets: bool,
        /// Make this deployment's secrets the fleet's. The other gateways stop until they take them
        #[arg(long, conflicts_with = "take_secrets")]
        give_secrets: bool,
        /// Found this gateway's fleet again, in a database that has lost it
        #[arg(long)]
        rebuild: bool,
    },
    /// Take this gateway out of the fleet, or another that is gone for good
    Leave {
        /// The other gateway's name or origin
        gateway: Option<String>,
        /// Leave without telling the database
        #[arg(long, conflicts_with = "gateway")]
        force: bool,
    },
}

pub(super) async fn run(deployment: &Deployment, command: Command) -> Result<()> {
    match command {
        Command::List { keys } => {
            let members = members(&visit(deployment).await?).await?;
            if keys {
                return members.iter().try_for_each(|member| say(&member.first_key));
            }
            let heading = ["NAME", "ORIGIN", "STATUS", "JOINED", "LAST_SEEN"].map(String::from);
            say(&columns([heading].into_iter().chain(members.iter().map(row)).collect()))
        }
        Command::Join { take_secrets, give_secrets, rebuild } => {
            let options = JoinOptions {
                take_first_secrets: true,
                take_secrets,
                give_secrets,
                rebuild,
                rejoin: true,
            };
            join(deployment, options).await
        }
        Command::Leave { gateway: None, force } => leave(deployment, force).await,
        Command::Leave { gateway: Some(word), .. } => {
            let database = visit(deployment).await?;
            let members = members(&database).await?;
            let Member { origin, name, .. } = named(&members, word.trim())?;
            depart(&database, origin).await?;
            say(&format!(
                "Gateway {name} ({origin}) has left the fleet. Keep its ledger for the audit."
            ))
        }
    }
}

/// For `exeat check`. A database that cannot be reached is a warning, as a source is.
pub(super) async fn check(deployment: &Deployment, policy: &Policy) -> Result<()> {
    let Some(settings) = FleetSettings::of(policy, &deployment.home)? else {
        return Membership::refuse_alone(deployment);
    };
    let found = async {
        let Some(database) = Fleet::visit(deployment, settings).await? else { return Ok(None) };
        Fleet::check_secrets(deployment, &database).await?;
        Ok(Some(members(&database).await?.iter().filter(|it| it.left.is_none()).count()))
    };
    match found.await {
        Ok(Some(n)) => {
            say(&format!("the fleet's database answers, and has {}", count(n, "gateway")))
        }
        Ok(None) => say("the fleet's database answers, and no gateway has joined it yet"),
        Err(JoinError::Refused(error)) => Err(error),
        Err(JoinError::Away(away)) => {
            note(&format!("warning: {away}"));
            Ok(())
        }
    }
}

async fn join(deployment: &Deployment, options: JoinOptions) -> Result<()> {
    let settings = settings(deployment)?;
    let guarded = open_stopped(deployment)?;
    let (fleet, joined) = Fleet::join(deployment, settings, options).await?;
    for file in &joined.set_aside {
        note(&format!("Took a secret of the fleet's, and kept its own as {}.", file.display()));
    }
    let told = tell(deployment, &guarded, &fleet).await;
    guarded.close().and(told)?;
    let (name, origin, id) = (&fleet.name, fleet.origin(), &fleet.membership.fleet);
    say(&format!("Gateway {name} ({origin}) is in fleet {id}."))
}

async fn leave(deployment: &Deployment, force: bool) -> Result<()> {
    let guarded = open_stopped(deployment)?;
    let membership = Membership::load(deployment)?
        .ok_or_else(|| Error::new("this deployment is in no fleet"))?;
    if !force {
        let told = async {
            let database = visit(deployment).await?;
            let is_own = |it: &Member| it.origin == membership.origin && it.left.is_none();
            if members(&database).await?.iter().any(is_own) {
                let (fleet, _) =
                    Fleet::join(deployment, settings(deployment)?, JoinOptions::default()).await?;
                tell(deployment, &guarded, &fleet).await?;
                settle_orders(deployment, guarded.clone(), fleet).await?;
            }
            Ok(depart(&database, &membership.origin).await?)
        };
        let told = told.await.map_err(|error: Error| {
            error.help("to leave all the same, add --force, and then run `exeat fleet leave NAME` on another gateway")
        });
        if told.is_err() {
            return guarded.close().and(told);
        }
    }
    Membership::remove(deployment)?;
    guarded.close()?;
    say(&format!(
        "This gateway has left fleet {}. Keep its ledger for the audit.\n\
         To serve alone, remove [fleet] from the policy. It keeps the fleet's secrets and agents' keys, \
         and the fleet's revocations no longer reach it.",
        membership.fleet
    ))
}

/// Gives the fleet this gateway's keys, revocations and spending, and takes its keys.
async fn tell(
    deployment: &Deployment,
    guarded: &Arc<GuardedLedger>,
    fleet: &Arc<Fleet>,
) -> Result<()> {
    let counts = Counts::open(deployment, guarded)?;
    let coordinator = FleetCoordinator::new(fleet.clone(), counts.clone());
    // Revocations may have to be read from segments that were dropped.
    let archive = Archive::of(deployment).unwrap_or_default();
    let deployment = &Archive::behind(deployment, archive.as_deref());
    let keys = block_in_place(|| Keys::new(deployment, guarded.clone(), None, Some(fleet.clone())));
    keys?.sync().await?;
    // It may have served alone since it last reported in this life of the database.
    exeat_fleet::report_subjects(&fleet.database, fleet.origin(), &*counts).await?;
    Ok(coordinator.report(&fleet.database).await?)
}

fn settings(deployment: &Deployment) -> Result<FleetSettings> {
    FleetSettings::load(deployment)?.ok_or_else(|| {
        Error::new(format!("{} has no [fleet]", deployment.policy.display()))
            .help("add the table, with postgres = \"${FLEET_URL}\"")
    })?
}

async fn visit(deployment: &Deployment) -> Result<Database> {
    Fleet::visit(deployment, settings(deployment)?).await?.ok_or_else(|| {
        Error::new("no gateway has joined this database yet")
            .help("`exeat serve` or `exeat fleet join` founds the fleet")
    })
}

fn row(member: &Member) -> [String; 5] {
    let time = |time: Option<Timestamp>| time.map_or("-".into(), to_the_second);
    let status = match member {
        Member { left: Some(_), .. } => "left",
        Member { is_serving: true, .. } => "serving",
        _ => "silent",
    };
    let Member { name, origin, joined, last_seen, .. } = member;
    [name.clone(), origin.clone(), status.into(), time(Some(*joined)), time(*last_seen)]
}

fn open_stopped(deployment: &Deployment) -> Result<Arc<GuardedLedger>> {
    let opened =
        GuardedLedger::open(deployment).map_err(|it| it.if_busy("stop this gateway first"));
    Ok(opened?.0.into())
}
