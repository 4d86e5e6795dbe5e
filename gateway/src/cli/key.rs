//! `exeat key`.

use clap::Subcommand;
use jiff::{Span, Timestamp, civil::Date, tz::TimeZone};

use super::{note, say};
use crate::{
    admin::{Order, carry_out},
    deployment::Deployment,
    error::Result,
    identity::{Grant, StoredKey},
    policy::Policy,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make a key, and print it alone on stdout. It is never shown again
    Mint {
        /// Whose data the key reaches. Leave it out if the policy says tenancy = "single"
        #[arg(long)]
        tenant: Option<String>,
        /// The program that will hold the key
        #[arg(long)]
        agent: String,
        /// The person that it acts for
        #[arg(long)]
        user: String,
        /// That person's role in the application
        #[arg(long)]
        role: Option<String>,
        /// The policy's catalogue of tools that it sees
        #[arg(long)]
        catalogue: String,
        /// When it stops working: 30d, 12h, 2027-03-01 (at 00:00 UTC), or an RFC 3339 time
        #[arg(long, value_name = "WHEN", value_parser = expiry)]
        expires: Option<Timestamp>,
    },
    /// List every key that was minted
    List,
    /// Stop a key at once
    Revoke {
        /// As `key list` shows it; the key itself will do too
        id: String,
    },
}

pub(super) async fn run(deployment: &Deployment, command: Command) -> Result<()> {
    match command {
        Command::Mint { tenant, agent, user, role, catalogue, expires } => {
            let grant = Grant { tenant, agent, user, role, catalogue, expires };
            grant.fit(&Policy::load(&deployment.policy)?)?;
            let done = carry_out(deployment, &Order::Mint(grant)).await?;
            note(&format!("Minted key {}. It is not stored, and cannot be shown again.", done.id));
            say(&done.key.unwrap_or_default())
        }
        Command::List => say(&table(&deployment.keys()?.keys)),
        // The policy is not read: a mistake in it must not keep a leaked key alive.
        Command::Revoke { id } => {
            let id = id.trim();
            let id = id.strip_prefix("exeat_").and_then(|key| key.split('_').next()).unwrap_or(id);
            say(&format!(
                "Revoked key {}.",
                carry_out(deployment, &Order::Revoke(id.into())).await?.id
            ))
        }
    }
}

fn expiry(text: &str) -> Result<Timestamp, &'static str> {
    let now = Timestamp::now();
    let after =
        || now.to_zoned_datetime(TimeZone::UTC).checked_add(text.parse::<Span>().ok()?).ok();
    // A date's parser would also take a time that has no offset, and drop it.
    let on = || {
        text.parse::<Date>()
            .ok()
            .filter(|date| date.to_string() == text)?
            .to_zoned_datetime(TimeZone::UTC)
            .ok()
    };
    let time = text.parse().ok().or_else(|| Some(after().or_else(on)?.timestamp()));
    let time = time.ok_or("write a span such as 30d or 12h, a date such as 2027-03-01, or a time such as 2027-03-01T09:00:00Z")?;
    if time > now { Ok(time) } else { Err("that time has passed") }
}

fn table(keys: &[StoredKey]) -> String {
    let time = |time: Timestamp| time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let row = |key: &StoredKey| {
        let Grant { tenant, agent, user, role, catalogue, expires } = key.grant.clone();
        let status = match (key.revoked, key.grant.has_expired()) {
            (Some(_), _) => "revoked",
            (None, true) => "expired",
            (None, false) => "active",
        };
        let [tenant, role, expires] =
            [tenant, role, expires.map(time)].map(|cell| cell.unwrap_or("-".into()));
        [
            key.id.clone(),
            status.into(),
            tenant,
            agent,
            user,
            role,
            catalogue,
            time(key.minted),
            expires,
        ]
    };
    let heading =
        ["ID", "STATUS", "TENANT", "AGENT", "USER", "ROLE", "CATALOGUE", "MINTED", "EXPIRES"]
            .map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(keys.iter().map(row)).collect();
    let mut widths = [0; 9];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths
            .get_mut(column)
            .into_iter()
            .for_each(|width| *width = cell.chars().count().max(*width));
    }
    let line = |row: &[String; 9]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
