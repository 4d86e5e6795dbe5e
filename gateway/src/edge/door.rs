//! The checks that come before a request's body is read: Host, Origin, key and rate.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::{HeaderMap, HeaderName, header, request::Parts, uri::Authority};
use exeat_base::text::clip;
use exeat_core::{Caller, Key, Limited};
use exeat_fleet::RETRY;
use exeat_ledger::{Claimed, Context, Reason};
use exeat_policy::{Flow, Server, StoredKey};
use exeat_sources::wire::CLIENT_META;
use parking_lot::Mutex;
use serde_json::Value;

use super::{reply::Unreceipted, well_known::challenge};
use crate::{
    counts::{Arrival, NoRoom},
    gateway::Gateway,
    identity::{TENANT_HEADER, TokenError, USER_HEADER},
    load::Slot,
};

/// The most that is recorded of each thing that a client says of itself.
const MAX_CLAIM_BYTES: usize = 512;
/// No other header is read, since a proxy passes on unchecked those that it does not write itself.
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The other end of a connection.
pub(crate) struct RemoteClient {
    pub address: SocketAddr,
    /// Whether the client has shown a key that works.
    is_known: AtomicBool,
    /// The slot of the request whose reply the client has not taken yet.
    unsent: Mutex<Option<Slot>>,
}

/// A request that is past the door.
pub(super) struct Authenticated {
    pub caller: Caller,
    pub address: IpAddr,
    /// What is wrong with its `Exeat-User` or `Exeat-Tenant`. If anything is, it is only refused.
    pub misnamed: Option<&'static str>,
    /// If there is no room for its tenant, the caller has none, and it is only refused.
    pub arrival: Result<Option<Arrival>, NoRoom>,
    /// How long it must wait, if it is over its rate, though not far over.
    pub over_rate: Option<Duration>,
}

pub(super) async fn pass(
    gateway: &Gateway,
    head: &Parts,
    client: &RemoteClient,
) -> Result<Authenticated, Unreceipted> {
    let headers = &head.headers;
    if !comes_from_allowed(&gateway.policy.server, head) {
        return Err(turn_away(gateway, Reason::BadOrigin, None));
    }
    let key = authenticate(gateway, headers).await?;
    let opens_nothing = |key: &Key| {
        turn_away(gateway, Reason::Unauthenticated, Some(key))
            .challenging(challenge(&gateway.policy, None))
    };
    if key.catalogue.is_none() || !key.is_live() {
        return Err(opens_nothing(&key));
    }

    client.is_known.store(true, Relaxed);
    let forwarded = client.forwarded(&gateway.policy.server, headers);

    let over_rate = take_turn(gateway, &key).await?;
    if let Some((hash, token)) = key.grant.sign_in.zip(bearer(headers))
        && gateway.policy.uses_flow(Flow::TokenExchange)
    {
        gateway.shared.accounts.note_sign_in(hash, token);
    }

    let said = |name| only(headers, name).map(claim);
    let context = Context {
        address: forwarded.map_or_else(|| client.address.to_string(), |it| it.to_string()),
        user_agent: said(header::USER_AGENT),
        traceparent: said(HeaderName::from_static("traceparent")),
        ..Context::default()
    };
    // A repeated or unreadable header counts as sent, and as naming nobody.
    let named = |name: &str| {
        let mut values = headers.get_all(name).into_iter();
        let first = values.next()?;
        Some(
            str::from_utf8(first.as_bytes())
                .ok()
                .filter(|_| values.next().is_none())
                .unwrap_or_default(),
        )
    };
    let acting = key.acting_for(named(TENANT_HEADER), named(USER_HEADER));
    let misnamed = acting.as_ref().err().copied();
    let key = acting.unwrap_or(key);
    let arrival = gateway.shared.tenants.admit(
        key.grant.tenant.as_deref(),
        Some(&key.id),
        &gateway.policy.server,
    );
    let key = if arrival.is_ok() { key } else { key.without_tenant() };
    let caller = Caller::new(key.clone(), context).ok_or_else(|| opens_nothing(&key))?;
    let address = forwarded.unwrap_or(client.address.ip());
    Ok(Authenticated { caller, address, misnamed, arrival, over_rate })
}

/// Counts a request against its key's rates. Returns how long it must wait if it is over them, and
/// fails if it is far over.
pub(super) async fn take_turn(
    gateway: &Gateway,
    key: &Key,
) -> Result<Option<Duration>, Unreceipted> {
    let far_over = |wait| turn_away(gateway, Reason::RateLimited, Some(key)).retry_after(wait);
    key.allowance.note_use();
    key.allowance.ledger_bytes.take().map_err(far_over)?;
    let turn =
        gateway.shared.coordinator.take_turn(Limited::Caller(key), gateway.policy.server.rate);
    let over_rate = turn.await.err();
    if let Some(wait) = over_rate {
        key.allowance.excess_requests.take().map_err(|_| far_over(wait))?;
    }
    Ok(over_rate)
}

/// A request whose body is not read gets no entry of its own, and is only counted.
fn turn_away(gateway: &Gateway, reason: Reason, key: Option<&Key>) -> Unreceipted {
    gateway.shared.turned_away.count(reason, key);
    Unreceipted::new(reason)
}

pub(super) async fn authenticate(
    gateway: &Gateway,
    headers: &HeaderMap,
) -> Result<Arc<Key>, Unreceipted> {
    let policy = &gateway.policy;
    let unknown = |fault: Option<&TokenError>| {
        turn_away(gateway, Reason::Unauthenticated, None).challenging(challenge(policy, fault))
    };
    let credential = bearer(headers).ok_or_else(|| unknown(None))?;
    if let Some(key) = gateway.keyring.find(credential, &gateway.shared.keys, policy) {
        return Ok(key);
    }
    // Another gateway may have minted it a moment ago.
    if StoredKey::could_be(credential) {
        let unsure = |_| turn_away(gateway, Reason::SourceUnavailable, None).retry_after(RETRY);
        gateway.shared.coordinator.learn_new_keys().await.map_err(unsure)?;
        if let Some(key) = gateway.keyring.find(credential, &gateway.shared.keys, policy) {
            return Ok(key);
        }
    }
    let (issuer, settings) =
        gateway.issuer.as_ref().zip(policy.oidc.as_ref()).ok_or_else(|| unknown(None))?;
    Box::pin(issuer.key_for(credential, settings, policy, &gateway.shared.allowances))
        .await
        .map_err(|rejected| match rejected {
            TokenError::Invalid(_) => unknown(Some(&rejected)),
            TokenError::Insufficient(why) => unknown(Some(&rejected)).forbidding(why),
            // A 401 would make the client throw away a token that may be good.
            TokenError::IssuerDown => turn_away(gateway, Reason::SourceUnavailable, None),
        })
}

impl RemoteClient {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, is_known: AtomicBool::new(false), unsent: Mutex::default() }
    }

    /// The address of a request's own client, if this is a trusted proxy that names one.
    pub fn forwarded(&self, server: &Server, headers: &HeaderMap) -> Option<IpAddr> {
        let lines = headers.get_all(FORWARDED_FOR).into_iter().map(|line| line.as_bytes());
        server.trusted_proxies.client(self.address.ip(), lines)
    }

    pub fn is_known(&self) -> bool {
        self.is_known.load(Relaxed)
    }

    /// The call counts until its reply is taken, so that one slow reader cannot hold every connection.
    pub(super) fn hold_until_sent(&self, slot: Slot) {
        *self.unsent.lock() = Some(slot);
    }

    pub fn note_all_sent(&self) {
        *self.unsent.lock() = None;
    }
}

/// Takes down what the request's `_meta` says. None of it decides anything.
pub(super) fn note_claims(context: &mut Context, meta: &Value) {
    let text = |outer: &str, inner: &str| meta.get(outer)?.get(inner)?.as_str().map(claim);
    let version = text(CLIENT_META, "version").unwrap_or_default();
    context.client =
        text(CLIENT_META, "name").map(|name| format!("{name} {version}").trim_end().into());
    let claimed = Claimed {
        purpose: text("exeat/context", "purpose"),
        conversation: text("exeat/context", "conversation"),
    };
    context.claimed =
        (claimed.purpose.is_some() || claimed.conversation.is_some()).then_some(claimed);
    if let Some(traceparent) = meta.get("traceparent").and_then(Value::as_str) {
        context.traceparent = Some(claim(traceparent));
    }
}

/// A header's value, unless it is absent or repeated: a proxy may have gone by the other one.
pub(super) fn only(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// A web page can point a name of its own at this gateway, but not an IP address or `localhost`.
pub(super) fn comes_from_allowed(server: &Server, head: &Parts) -> bool {
    // An authority may start with a user's name, and a Host may not.
    let host = only(&head.headers, header::HOST).filter(|host| !host.contains('@'));
    let authority = host.and_then(|host| host.parse::<Authority>().ok());
    let host_allowed = authority.is_some_and(|authority| {
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || server
                .hosts
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|name| name.eq_ignore_ascii_case(host))
    });
    let listed =
        |origin: &str| server.origins.iter().any(|listed| listed.eq_ignore_ascii_case(origin));
    host_allowed
        && (!head.headers.contains_key(header::ORIGIN)
            || only(&head.headers, header::ORIGIN).is_some_and(listed))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = only(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(key.trim())
}

fn claim(text: &str) -> String {
    clip(text, MAX_CLAIM_BYTES).into()
}
