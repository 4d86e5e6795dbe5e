//! Puts a new policy in force, or leaves all as it was.

use std::{sync::Arc, time::Duration};

use exeat_accounts::Accounts;
use exeat_approvals::Webhook;
use exeat_base::{Deployment, Error, Result};
use exeat_ledger::{Data, Detail, Entry, Kind};
use exeat_policy::Policy;
use exeat_sources::Signer;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::fit_to_sources;
use crate::{
    admin::{Admin, Loaded, ReloadRequests, record},
    gateway::Gateway,
    identity::{Issuer, Keyring},
    tls::Certificate,
};

const LEDGER_PAUSE: Duration = Duration::from_millis(100);
const FIRST_SIGHT_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Reloader {
    pub admin: Arc<Admin>,
    pub closing: CancellationToken,
    pub retiring: TaskTracker,
}

/// Which text a policy is read from. The file may hold edits that nobody has asked to load yet.
#[derive(Clone, Copy)]
enum Text {
    OfFile,
    InForce,
}

/// The settings that only a restart can change, each with a value to compare.
fn fixed_settings(policy: &Policy) -> Result<Vec<(&'static str, Value)>> {
    let (server, (listen, metrics)) = (&policy.server, policy.addresses()?);
    let witnesses = policy
        .witnesses
        .iter()
        .map(|(name, it)| json!([name, it.url, it.key.to_string(), it.every]));
    let archive = policy.archive.as_ref().map(|archive| archive.as_compared());
    let archive = archive.transpose().map_err(|problem| policy.report(problem.into()))?;
    Ok(vec![
        ("`listen`", json!(listen)),
        ("`metrics`", json!(metrics)),
        ("`keys_socket`", json!(server.keys_socket)),
        ("whether there is `tls`", json!(server.tls.is_some())),
        ("`[witnesses]`", witnesses.collect()),
        ("`[fleet]`", json!(policy.fleet.as_ref().map(|fleet| &fleet.spelled))),
        ("`[archive]`", json!(archive)),
    ])
}

impl Reloader {
    /// One reload at a time. Whatever is asked for during one makes one more.
    pub async fn run(self, mut requests: ReloadRequests) {
        loop {
            let mut askers = Vec::new();
            let text = tokio::select! {
                biased;
                () = self.closing.cancelled() => return,
                _ = requests.recv_many(&mut askers, usize::MAX) => Text::OfFile,
                () = self.first_sight() => Text::InForce,
            };
            let reloaded = self.reload(text).await;
            let gateway = self.admin.live.current();
            match &reloaded {
                Ok(seq) => tracing::info!(seq, policy = %gateway.policy.hash, "policy loaded"),
                Err(error) => {
                    tracing::error!(%error, "the reload is rejected, and the old policy stays");
                }
            }
            gateway.shared.metrics.serving.count_reload(reloaded.is_ok());
            let outcome =
                reloaded.map(|seq| Loaded { seq, policy: gateway.policy.hash.to_string() });
            let outcome = outcome.map_err(|error| {
                Error::new(format!(
                    "the reload is rejected, and the old policy stays\nerror: {error}"
                ))
            });
            askers.into_iter().for_each(|asker| drop(asker.send(outcome.clone())));
        }
    }

    /// Waits until an observed source that was slow or down has shown its tools.
    async fn first_sight(&self) {
        loop {
            sleep(FIRST_SIGHT_PAUSE).await;
            let gateway = self.admin.live.current();
            match gateway.sources.pins().accept_first_sight(&gateway.policy) {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => tracing::error!(%error, "an observed source's tools cannot be saved"),
            }
        }
    }

    /// Puts the new policy in force, and returns the `seq` of its entry.
    async fn reload(&self, text: Text) -> Result<u64> {
        let (deployment, old) = (self.admin.deployment.clone(), self.admin.live.current());
        let reading = tokio::task::spawn_blocking(move || successor(&old, &deployment, text));
        let mut new = reading.await.map_err(Error::cannot("read the policy"))??;
        // However this ends, its sources are closed when nothing uses it any more.
        self.retire_after(&new);
        let seen = self.closing.run_until_cancelled(with_first_sight(&new, &self.admin.deployment));
        if let Some(seen) = seen.await.ok_or_else(stopping)?? {
            self.retire_after(&seen);
            new = seen;
        }
        Accounts::check(&new.policy)?;
        Webhook::check(&new.policy)?;
        new.shared.accounts.check_key(&new.policy).await?;
        let fitted = self.closing.run_until_cancelled(fit_to_sources(&new)).await;
        fitted.ok_or_else(stopping)??;
        // The policy may be the one that lets a full disk be pruned.
        let _room = new.shared.reserve.lend().await;
        let seq = self.put_on_record(&new).await?;
        self.forget_approvals_after(&self.admin.live.current());
        self.admin.live.replace(new.clone());
        new.shared.accounts.follow(&new.policy, None);
        new.shared.coordinator.follow(&new.policy);
        self.admin.ledger_admin.follow(new.policy.retention);
        announce(&new);
        Ok(seq)
    }

    async fn put_on_record(&self, new: &Gateway) -> Result<u64> {
        if !new.shared.ledger.is_available() {
            return Err(Error::new("no policy can be loaded while the ledger cannot be written")
                .help("reload again once the disk has recovered"));
        }
        new.sources.pins().save_new()?;
        // An entry that fails is written once the disk recovers, so from here there is no way back.
        loop {
            match record_policy(new, Some(Data::PolicyLoaded { pins: new.sources.pins().hash() }))
                .await
            {
                Err(_) if !new.shared.ledger.is_available() => {}
                recorded => return recorded,
            }
            while !new.shared.ledger.is_available() {
                self.closing.run_until_cancelled(sleep(LEDGER_PAUSE)).await.ok_or_else(stopping)?;
            }
        }
    }

    pub fn retire_after(&self, gateway: &Gateway) {
        let (ended, sources) = (gateway.ended.clone(), gateway.sources.clone());
        self.retiring.spawn(async move {
            ended.cancelled().await;
            sources.close().await;
        });
    }

    /// Forgets the requests for the tools that a reload changes, once the old policy's calls have
    /// ended. Never call it for a policy that was rejected here, since another gateway of the fleet
    /// may run that.
    fn forget_approvals_after(&self, replaced: &Gateway) {
        let mut gone = Vec::from_iter(replaced.policy.tools_with_approval().into_keys());
        let (ended, live) = (replaced.ended.clone(), Arc::downgrade(&self.admin.live));
        self.retiring.spawn(async move {
            ended.cancelled().await;
            let Some(current) = live.upgrade().map(|live| live.current()) else { return };
            let kept = current.policy.tools_with_approval();
            gone.retain(|terms| !kept.contains_key(terms));
            if !gone.is_empty()
                && let Err(error) = current.shared.requests.forget(&gone).await
            {
                tracing::warn!(%error, "the old policy's approvals are kept until they expire");
            }
        });
    }
}

/// Records the gateway's policy, and returns the entry's `seq`.
pub(super) async fn record_policy(gateway: &Gateway, data: Option<Data>) -> Result<u64> {
    let policy = &gateway.policy;
    let entry = Entry { policy: Some(policy.hash), data, ..Entry::default() };
    let detail = Detail { policy_text: Some(&policy.masked_text), ..Detail::default() };
    record(&gateway.shared.ledger, Kind::PolicyLoaded, &entry, &detail).await
}

/// Logs what the operator should know of a policy that has come into force.
pub(super) fn announce(gateway: &Gateway) {
    Keyring::warn_of_misfits(&gateway.shared.keys, &gateway.policy);
    if let Some(warning) = gateway.certificate.as_ref().and_then(Certificate::warning) {
        tracing::warn!("{warning}");
    }
    for source in gateway.policy.sources.values().filter(|source| source.is_observed()) {
        let until = source.observation.map(|it| it.last_day.to_string());
        tracing::warn!(
            source = source.name,
            until,
            "the source is observed: its tools pass unfiltered"
        );
    }
    if gateway.max_connections() < gateway.policy.server.max_connections {
        tracing::warn!(
            connections = gateway.max_connections(),
            "the limit on open files has room for fewer than max_connections"
        );
    }
}

/// Asks the observed sources that were never seen for their tools. If any answers, this returns a
/// gateway that has them, in the place of `gateway`.
pub(super) async fn with_first_sight(
    gateway: &Gateway,
    deployment: &Deployment,
) -> Result<Option<Arc<Gateway>>> {
    let (policy, pins) = (&gateway.policy, gateway.sources.pins());
    if !policy.sources.values().any(|source| pins.awaits_first_sight(source)) {
        return Ok(None);
    }
    fit_to_sources(gateway).await?;
    pins.accept_first_sight(policy)?
        .then(|| successor(gateway, deployment, Text::InForce))
        .transpose()
}

/// Reads the files, and starts nothing.
fn successor(old: &Gateway, deployment: &Deployment, text: Text) -> Result<Arc<Gateway>> {
    let home = &deployment.home;
    let policy = match text {
        Text::OfFile => Policy::load(deployment)?,
        Text::InForce => old.policy.again()?,
    };
    let settings = fixed_settings(&old.policy)?.into_iter().zip(fixed_settings(&policy)?);
    let mut changed: Vec<_> =
        settings.filter(|(was, is)| was != is).map(|((name, _), _)| name).collect();
    deployment.check_secrets()?;
    // A source that is set up now would sign with a key that the gateway does not publish.
    if Signer::load(home)?.key_set() != old.shared.key_set {
        changed.push("secrets/identity.key");
    }
    if deployment.pseudonym_key()? != old.shared.pseudonym_key {
        changed.push("secrets/pseudonym.key");
    }
    if !changed.is_empty() {
        return Err(Error::new(format!("only a restart can change {}", changed.join(", ")))
            .help("undo that to reload the rest, or restart the gateway"));
    }
    let certificate = Certificate::load(&policy, home)?;
    let issuer = policy.oidc.as_ref().map(|settings| {
        let same = old.issuer.clone().filter(|issuer| issuer.is_for(settings));
        same.map_or_else(|| Issuer::new(settings).map(Arc::new), Ok)
    });
    let issuer = issuer.transpose()?;
    let sources = old.sources.succeed(&policy, home).map_err(|problems| policy.report(problems))?;
    Ok(Gateway::new(policy, sources.into(), issuer, certificate, old.shared.clone()))
}

fn stopping() -> Error {
    Error::new("the gateway is stopping")
}
