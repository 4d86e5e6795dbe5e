//! `exeat key`.

use clap::Subcommand;
use exeat_base::{Deployment, Error, Result};
use exeat_policy::{ActsFor, Grant, Policy};
use jiff::{Span, Timestamp, civil::Date, tz::TimeZone};
use serde_json::Value;

use super::{columns, note, say, to_the_second};
use crate::{
    admin::{Author, Listed, Listing, Order, carry_out, list_offline, send},
    identity::Selector,
};

const COLUMNS: [&str; 11] = [
    "id",
    "status",
    "tenant",
    "agent",
    "user",
    "role",
    "catalogue",
    "minted",
    "expires",
    "last_use",
    "acts_for",
];

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make a key, and print it alone on stdout. It is never shown again
    Mint {
        /// Whose data the key reaches. Leave it out if the policy says tenancy = "single"
        #[arg(long)]
        tenant: Option<String>,
        /// The program that will hold the key
        #[arg(long, required_unless_present = "approver")]
        agent: Option<String>,
        /// The person that it acts for, or who approves with it
        #[arg(long, required_unless_present = "acts_for")]
        user: Option<String>,
        /// For a backend that serves many with one key, and names them in each request
        #[arg(long, value_name = "WHOM")]
        acts_for: Option<Whom>,
        /// That person's role in the application
        #[arg(long)]
        role: Option<String>,
        /// The policy's catalogue of tools that it sees
        #[arg(long, required_unless_present = "approver")]
        catalogue: Option<String>,
        /// For a person who approves calls in a browser. It calls no tool
        #[arg(long, conflicts_with_all = ["agent", "acts_for", "role", "catalogue"])]
        approver: bool,
        /// With --approver, in place of --tenant: they decide for every tenant
        #[arg(long, conflicts_with_all = ["tenant", "agent", "acts_for", "catalogue"])]
        all_tenants: bool,
        /// When it stops working: 30d, 12h, 2027-03-01 (at 00:00 UTC), or an RFC 3339 time
        #[arg(long, value_name = "WHEN", value_parser = expiry)]
        expires: Option<Timestamp>,
        #[command(flatten)]
        author: Author,
    },
    /// List every key that was minted
    List,
    /// Stop a key at once, or all the keys of a user or tenant
    #[command(group = clap::ArgGroup::new("keys").required(true).multiple(true))]
    Revoke {
        /// As `key list` shows it; the key itself will do too
        #[arg(group = "keys", conflicts_with_all = ["user", "tenant"])]
        id: Option<String>,
        /// Every key of this user, in any tenant unless --tenant is given
        #[arg(long, group = "keys")]
        user: Option<String>,
        /// Every key of this tenant
        #[arg(long, group = "keys")]
        tenant: Option<String>,
        #[command(flatten)]
        author: Author,
    },
}

pub(super) async fn run(deployment: &Deployment, command: Command) -> Result<()> {
    match command {
        Command::Mint {
            tenant,
            agent,
            user,
            acts_for,
            role,
            catalogue,
            approver,
            all_tenants,
            expires,
            author,
        } => {
            let (user, acts_for) = (user.unwrap_or_default(), acts_for.map(ActsFor::from));
            let (agent, catalogue) = (agent.unwrap_or_default(), catalogue.unwrap_or_default());
            let acts_for = acts_for.or(all_tenants.then_some(ActsFor::Tenants));
            let grant = Grant {
                tenant,
                agent,
                user,
                role,
                catalogue,
                expires,
                acts_for,
                approver,
                sign_in: None,
                sign_in_expires: None,
            };
            grant.check(&Policy::load(deployment)?)?;
            let minted = carry_out(deployment, &Order::Mint(grant), author).await?;
            note(&format!(
                "Minted key {}. It is not stored, and cannot be shown again.",
                cell(&minted, "id")
            ));
            say(&cell(&minted, "key"))
        }
        Command::List => {
            let running = send(deployment, "/v1/keys", None).await?;
            let Listing { keys, warning } = match running {
                Some(listing) => listing,
                None => list_offline(deployment).await?,
            };
            warning.iter().for_each(|warning| note(&format!("warning: {warning}")));
            let heading = COLUMNS.map(str::to_uppercase);
            say(&columns([heading].into_iter().chain(keys.into_iter().map(row)).collect()))
        }
        // The policy is not read: a mistake in it must not keep a leaked key alive.
        Command::Revoke { id, user, tenant, author } => {
            let id = id.as_deref().map(str::trim).map(|id| {
                id.strip_prefix("exeat_").and_then(|key| key.split('_').next()).unwrap_or(id).into()
            });
            let answer =
                carry_out(deployment, &Order::Revoke(Selector { id, tenant, user }), author)
                    .await?;
            let ids = answer.get("revoked").and_then(Value::as_array).filter(|ids| !ids.is_empty());
            let ids = ids.ok_or_else(|| {
                Error::new("no key matches, so none was revoked")
                    .help("`exeat key list` shows how users and tenants are spelt")
            })?;
            ids.iter()
                .filter_map(Value::as_str)
                .try_for_each(|id| say(&format!("Revoked key {id}.")))
        }
    }
}

fn cell(answer: &Value, key: &str) -> String {
    answer.get(key).and_then(Value::as_str).unwrap_or("-").into()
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

/// In the order of [`COLUMNS`].
fn row(key: Listed) -> [String; 11] {
    let acts_for = key.acts_for.map(|whom| whom.to_string());
    let cells = [
        Some(key.id),
        Some(key.status),
        key.tenant,
        Some(if key.approver { "(approver)".into() } else { key.agent }),
        key.user,
        key.role,
        (!key.approver).then_some(key.catalogue),
        Some(to_the_second(key.minted)),
        key.expires.map(to_the_second),
        key.last_use.map(to_the_second),
        acts_for,
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Whom {
    /// Any user of the key's tenant, in the Exeat-User header
    Users,
    /// Any tenant too, in the Exeat-Tenant header
    Tenants,
}

impl From<Whom> for ActsFor {
    fn from(whom: Whom) -> Self {
        match whom {
            Whom::Users => Self::Users,
            Whom::Tenants => Self::Tenants,
        }
    }
}
