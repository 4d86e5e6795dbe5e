//! `exeat check`.

use std::{sync::Arc, time::Duration};

use exeat_accounts::Accounts;
use exeat_approvals::Webhook;
use exeat_authoring::review::{Window, explain, replay};
use exeat_base::{
    Deployment, Error, Result,
    text::{count, spelled_out},
};
use exeat_policy::{FREE_NAME_RULE, Owner, POLICY_SCHEMA, Policy, Variable, is_free_name, is_user};
use exeat_sources::{Finding, Pins, Sources};

use super::{note, say};
use crate::{
    admin::{accounts, stored_keys},
    identity::Issuer,
    serve::try_sources,
    tls::Certificate,
};

#[derive(Default, clap::Args)]
pub(super) struct Arguments {
    /// Accept what the sources now say of their tools, changed or not
    #[arg(long, group = "mode")]
    accept: bool,
    /// Say in plain words what each catalogue can see and do. Asks no source
    #[arg(long, group = "mode")]
    explain: bool,
    /// Say which calls released in this time (12h, 7d, 2w) the policy would now refuse or narrow
    #[arg(long, value_name = "TIME", group = "mode")]
    against_ledger: Option<Window>,
    /// Print the policy's JSON Schema, for editors
    #[arg(long, group = "mode")]
    schema: bool,
    /// Whom to try a source with {tenant} in its settings as [default: the tenant of a key to it]
    #[arg(long, conflicts_with_all = ["explain", "schema"])]
    tenant: Option<String>,
    /// Whom to try a source with {user} in its settings as [default: the user of a key to it]
    #[arg(long, conflicts_with_all = ["explain", "schema"])]
    user: Option<String>,
}

/// A source that cannot be reached is a warning, as it is for `serve`.
pub(super) async fn run(deployment: &Deployment, arguments: Arguments) -> Result<()> {
    if arguments.schema {
        return say(POLICY_SCHEMA.trim_end());
    }
    let policy = Policy::load(deployment)?;
    let keys =
        if deployment.is_initialised() { stored_keys(deployment)?.all() } else { Vec::new() };
    let keys: Vec<_> = keys.into_iter().map(Arc::unwrap_or_clone).collect();
    if arguments.explain {
        return say(&explain(&policy, &keys)?);
    }
    policy.addresses()?;
    deployment.check_secrets()?;
    let certificate = Certificate::load(&policy, &deployment.home)?;
    certificate.and_then(|it| it.warning()).iter().for_each(|it| note(&format!("warning: {it}")));
    let archive = policy.archive.as_ref().map(|archive| archive.access());
    archive.transpose().map_err(|problem| policy.report(problem.into()))?;
    let accounts = accounts::for_command(deployment).await?;
    let sources = Sources::with_tokens(&policy, &deployment.home, accounts.clone());
    let sources = sources.map_err(|problems| policy.report(problems))?;
    Accounts::check(&policy)?;
    Webhook::check(&policy)?;
    // Each source's own start_timeout ends the wait.
    let patience = Duration::from_hours(2);
    if arguments.tenant.as_deref().is_some_and(|tenant| !is_free_name(tenant)) {
        return Err(Error::new("--tenant is not a valid name").help(FREE_NAME_RULE));
    } else if arguments.user.as_deref().is_some_and(|user| !is_user(user)) {
        return Err(Error::new("--user is not a valid user").help("give one line of text"));
    }
    let chosen = Owner::new(arguments.tenant.as_deref(), arguments.user.as_deref());
    let findings = try_sources(&policy, &sources, &keys, &chosen, patience).await;
    accounts.finish().await;
    let problems: Vec<_> = findings.iter().flat_map(|(_, finding)| finding.problems()).collect();
    // A policy that does not fit its sources would not be served at all.
    if let Some(window) = arguments.against_ledger.filter(|_| problems.is_empty()) {
        let report = replay(deployment, &policy, &sources, &keys, window).await;
        sources.close().await;
        return say(&report?);
    }
    sources.close().await;

    let mut unchecked = 0;
    for (source, finding) in &findings {
        match finding {
            Finding::Reached { offered, .. } => {
                say(&format!("source `{source}` answers, and offers {offered}"))?
            }
            Finding::Untried(variable) => note(&format!(
                "warning: source `{source}` runs for each {name}; say whom to try it as, with --{name} {}",
                if *variable == Variable::User { "U" } else { "T" },
                name = variable.name(),
            )),
            Finding::Unreachable(failure) => {
                note(&format!("warning: source `{source}` is unavailable: {failure}"));
                failure
                    .quote
                    .iter()
                    .flat_map(|quote| quote.lines())
                    .for_each(|line| note(&format!("  | {line}")));
            }
        }
        unchecked += usize::from(!matches!(finding, Finding::Reached { .. }));
    }
    if !problems.is_empty() {
        return Err(policy.report(problems));
    }
    let had_changes = !sources.pins().changes().is_empty();
    let has_joined = review_observed(&policy, sources.pins(), arguments.accept)?;
    review_pins(sources.pins(), arguments.accept)?;
    if had_changes || has_joined {
        // A changed tool was not held against the policy, which may no longer fit it.
        let again =
            Arguments { tenant: arguments.tenant, user: arguments.user, ..Arguments::default() };
        return Box::pin(run(deployment, again)).await;
    }
    if let Some(settings) = &policy.oidc {
        match Issuer::new(settings)?.read_keys().await {
            Ok(keys) => {
                say(&format!("the issuer answers, and publishes {}", count(keys, "signing key")))?
            }
            Err(why) => note(&format!("warning: the issuer is unavailable: {why}")),
        }
    }
    super::fleet::check(deployment, &policy).await?;
    for (name, catalogue) in &policy.catalogues {
        for tool in catalogue.always_refused() {
            note(&format!(
                "warning: max_subjects lets no result of tool `{}` out in catalogue `{name}`; give the tool `subjects`, or subjects = {{}} if it is about nobody",
                tool.name
            ));
        }
    }
    for key in keys.iter().filter(|key| key.is_live()) {
        if let Err(error) = key.grant.check(&policy) {
            note(&format!("warning: key {} opens nothing: {error}", key.id));
        }
    }
    for tool in policy.unlisted_tools() {
        note(&format!("warning: tool `{tool}` is in no catalogue, so no agent sees it"));
    }
    let (tools, catalogues) =
        (count(policy.tools.len(), "tool"), count(policy.catalogues.len(), "catalogue"));
    let caveat = if unchecked == 0 {
        String::new()
    } else {
        format!("; {} could not be tried", count(unchecked, "source"))
    };
    say(&format!("{} is valid: {tools}, {catalogues}{caveat}", deployment.policy.display()))
}

/// Returns whether any tools were accepted for observation.
fn review_observed(policy: &Policy, pins: &Pins, accept: bool) -> Result<bool> {
    let unaccepted = pins.unaccepted();
    for (name, source) in &policy.sources {
        let Some(observation) = source.observation else { continue };
        let tools: Vec<_> =
            unaccepted.iter().filter(|it| it.0 == *name).map(|it| spelled_out(&it.1)).collect();
        let warning = match tools.len() {
            _ if !observation.is_on() => {
                format!("was {observation}; now only its named tools work")
            }
            0 => format!("is {observation}, so its tools pass unfiltered"),
            _ if accept => {
                format!("has these tools accepted for observation: {}", tools.join(", "))
            }
            all if pins.awaits_first_sight(source) => {
                format!(
                    "is {observation}: `exeat serve` will let its {} pass unfiltered",
                    count(all, "tool")
                )
            }
            _ => format!(
                "has new tools, which wait for `exeat check --accept`: {}",
                tools.join(", ")
            ),
        };
        note(&format!("warning: source `{name}` {warning}"));
    }
    if accept {
        pins.accept_appeared(policy)?;
    }
    Ok(accept && !unaccepted.is_empty())
}

fn review_pins(pins: &Pins, accept: bool) -> Result<()> {
    let changes = pins.changes();
    for (tool, difference) in &changes {
        say(&format!("{tool} has changed since it was accepted:\n{difference}"))?;
    }
    if accept {
        pins.accept_changes()?;
        say("accepted the sources' tools as they are now; `exeat reload` tells a running gateway")
    } else if changes.is_empty() {
        Ok(())
    } else {
        let help = "if the change is one that you expected, run `exeat check --accept`";
        Err(Error::new(format!(
            "{} changed, and will be refused as tool_changed",
            count(changes.len(), "tool")
        ))
        .help(help))
    }
}
