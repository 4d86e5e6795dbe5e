//! Who an approver is. Signing in seals that in a cookie, and each request checks that it still holds.
//!
//! Only an approver's key, or a sign-in that this browser has just made at the issuer, starts a
//! session. No header and no posted token does, so nothing that an agent holds opens a page.

use std::time::Duration;

use axum::{http::StatusCode, response::Response};
use exeat_accounts::Setback;
use exeat_ledger::{Approver, Hash, random_hex};
use exeat_policy::{ApproverRoles, Grant, Oidc, StoredKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    edge::pages::{Browser, Page, STOPPED, see_other},
    identity::{Selector, SignedInApprover, TokenError},
};

const COOKIE: &str = "exeat-approver";
const WITH_KEY: Duration = Duration::from_hours(12);
/// The issuer does not tell the gateway when it takes a role away, so this is short.
const SIGNED_IN: Duration = Duration::from_mins(30);
/// A browser keeps no longer cookie, with its name.
const MAX_COOKIE_BYTES: usize = 4000;

#[derive(Serialize, Deserialize)]
pub(super) struct Session {
    id: String,
    pub name: String,
    /// This is `None` for an approver of all tenants, and where there are none.
    tenants: Option<Vec<String>>,
    proof: Proof,
    expires: Timestamp,
}

#[derive(Serialize, Deserialize)]
enum Proof {
    Key { id: String },
    Issuer { issuer: String, role: String, settings: String },
}

impl Session {
    pub fn as_approver(&self) -> Approver {
        let named = Approver { name: self.name.clone(), ..Approver::default() };
        match &self.proof {
            Proof::Key { id } => Approver { key_id: Some(id.clone()), ..named },
            Proof::Issuer { issuer, role, .. } => {
                Approver { issuer: Some(issuer.clone()), role: Some(role.clone()), ..named }
            }
        }
    }
}

impl Browser<'_> {
    /// Returns the issuer's settings, if approvers can sign in there.
    pub(super) fn approvers_issuer(&self) -> Option<(&Oidc, &ApproverRoles)> {
        let policy = &self.gateway.policy;
        policy.oidc.as_ref().zip(policy.approvals.as_ref()?.roles.as_ref())
    }

    /// Starts a session and sends the browser on to `id`, if `text` is an approver's key.
    pub(super) async fn enter_with_key(
        &self,
        id: &str,
        text: &str,
    ) -> Result<Option<Response>, Page> {
        if !StoredKey::could_be(text) {
            return Ok(None);
        }
        let key = self.authenticate(text, |key| key.grant.approver).await?;
        let Some(key) = key.filter(|key| key.grant.check(&self.gateway.policy).is_ok()) else {
            return Ok(None);
        };
        let (tenants, proof) =
            (key.grant.tenant.clone().map(|it| vec![it]), Proof::Key { id: key.id.clone() });
        self.enter(id, key.grant.user.clone(), tenants, proof, WITH_KEY).await.map(Some)
    }

    /// Starts a session with the token that the issuer has given for this browser.
    pub(in crate::edge::pages) async fn enter_with_token(
        &self,
        id: &str,
        token: &str,
    ) -> Result<Response, Page> {
        let known = self.gateway.issuer.as_ref().zip(self.approvers_issuer());
        let (keys, (oidc, roles)) = known.ok_or(Setback::Stale)?;
        let approver =
            keys.approver_for(token, oidc, roles).await.map_err(|error| match error {
                TokenError::Invalid(why) | TokenError::Insufficient(why) => {
                    let text = format!("Your account cannot approve calls here, since {why}.");
                    Page::no(StatusCode::FORBIDDEN, &text)
                }
                TokenError::IssuerDown => {
                    Setback::from("the issuer's keys cannot be read".to_owned()).into()
                }
            })?;
        let SignedInApprover { user, role, issuer, tenants } = approver;
        let proof = Proof::Issuer { issuer, role, settings: settings(oidc, roles) };
        let entered = self.enter(id, user, tenants, proof, SIGNED_IN).await?;
        Ok(self.with_visit((None, id), "", entered))
    }

    /// An approver of several tenants may have been stopped in only some of them.
    pub(super) fn sees(&self, session: &Session, tenant: Option<&String>) -> bool {
        session.tenants.as_ref().is_none_or(|own| tenant.is_some_and(|it| own.contains(it)))
            && !self.is_stopped(&session.name, tenant)
    }

    /// Ends the session at every gateway, so that a copy of its cookie opens nothing.
    pub(super) async fn leave(&self) -> Result<Response, Page> {
        if let Some(Session { id, expires, .. }) = self.unended_session().await? {
            let ended = self.gateway.shared.accounts.end_session(&id, expires).await;
            ended.map_err(super::unavailable)?;
        }
        Ok(self.with_cookie(COOKIE, "", Duration::ZERO, see_other(&self.approval_path(""))))
    }

    /// Returns the browser's session, if it has one that still holds.
    pub(super) async fn session(&self) -> Result<Option<Session>, Page> {
        let Some(session) = self.unended_session().await? else { return Ok(None) };
        let holds = match &session.proof {
            Proof::Key { id } => self.is_approvers_key(id).await?,
            Proof::Issuer { role, settings: then, .. } => self
                .approvers_issuer()
                .is_some_and(|(oidc, it)| it.names.contains(role) && settings(oidc, it) == *then),
        };
        if !holds {
            return Ok(None);
        }
        let sees_any = match &session.tenants {
            Some(own) => own.iter().any(|tenant| self.sees(&session, Some(tenant))),
            None => self.sees(&session, None),
        };
        if sees_any { Ok(Some(session)) } else { Err(Page::no(StatusCode::FORBIDDEN, STOPPED)) }
    }

    async fn unended_session(&self) -> Result<Option<Session>, Page> {
        let accounts = &self.gateway.shared.accounts;
        let Some((_, cookie)) = self.cookies().find(|(name, _)| *name == COOKIE) else {
            return Ok(None);
        };
        let session: Option<Session> =
            accounts.open_session(cookie).await.map_err(super::unavailable)?;
        let Some(session) = session.filter(|it| it.expires > Timestamp::now()) else {
            return Ok(None);
        };
        let has_ended = accounts.has_session_ended(&session.id).await;
        Ok((!has_ended.map_err(super::unavailable)?).then_some(session))
    }

    async fn enter(
        &self,
        id: &str,
        name: String,
        tenants: Option<Vec<String>>,
        proof: Proof,
        lifetime: Duration,
    ) -> Result<Response, Page> {
        let expires = Timestamp::now() + lifetime;
        let session = Session { id: random_hex::<16>(), name, tenants, proof, expires };
        let cookie = self.gateway.shared.accounts.seal_session(&session).await;
        let cookie = cookie.map_err(super::unavailable)?;
        if cookie.len() > MAX_COOKIE_BYTES {
            let text = "Your account has more tenants than a browser can remember. Ask the gateway's operator for an approver's key.";
            return Err(Page::no(StatusCode::FORBIDDEN, text));
        }
        Ok(self.with_cookie(COOKIE, &cookie, lifetime, see_other(&self.approval_path(id))))
    }

    /// Another gateway of the fleet may have minted or revoked it a moment ago.
    async fn is_approvers_key(&self, id: &str) -> Result<bool, Page> {
        let (policy, shared) = (&self.gateway.policy, &self.gateway.shared);
        let learnt = shared.coordinator.learn_new_keys().await;
        learnt.map_err(|refusal| super::unavailable(refusal.account()))?;
        let keys = shared.keys.matching(&Selector::of_id(id));
        Ok(keys
            .iter()
            .any(|it| it.grant.approver && it.is_live() && it.grant.check(policy).is_ok()))
    }

    fn is_stopped(&self, user: &str, tenant: Option<&String>) -> bool {
        let grant = Grant { tenant: tenant.cloned(), user: user.into(), ..Grant::default() };
        self.gateway.shared.accounts.is_stopped(&grant)
    }
}

/// The hash of what says whom a token stands for. A session ends when that changes.
fn settings(oidc: &Oidc, roles: &ApproverRoles) -> String {
    let all = json!([oidc.issuers, oidc.audiences, oidc.tenant, oidc.user, roles.claim]);
    Hash::of(all.to_string()).to_string()
}
