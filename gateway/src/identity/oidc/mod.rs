//! Tokens from the operator's issuer. One stands in for a key, and never goes to a source.

mod claims;
mod discovery;
mod keys;

use std::sync::Arc;

use exeat_core::{Key, TOKEN_KEY_ID};
use exeat_policy::{ApproverRoles, Oidc, Policy};
use jiff::Timestamp;
use jsonwebtoken::{Header, Validation, errors::ErrorKind};
use serde_json::Value;

pub(crate) use self::claims::SignedInApprover;
use self::{
    discovery::{IssuerName, is_issuer_of},
    keys::KeySet,
};
use super::Allowances;

const CLOCK_SKEW_SECONDS: u64 = 5;
const INCOMPLETE: &str = "it lacks exp, iss or aud";

/// The keys that the issuer publishes under each of its names.
pub(crate) struct Issuer(Vec<KeySet>);

/// Each reason is in the gateway's own words.
pub(crate) enum TokenError {
    Invalid(&'static str),
    /// The token is sound, and lacks a scope or a role.
    Insufficient(&'static str),
    IssuerDown,
}

impl Issuer {
    pub fn new(settings: &Oidc) -> exeat_base::Result<Self> {
        names(settings).map(KeySet::new).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_for(&self, settings: &Oidc) -> bool {
        self.0.iter().map(|set| &set.name).eq(&Vec::from_iter(names(settings)))
    }

    /// Reads the issuer's keys anew, and returns how many there are.
    pub async fn read_keys(&self) -> Result<usize, String> {
        let mut count = 0;
        for set in &self.0 {
            count += set.read_keys().await.map_err(|why| format!("{}: {why}", set.name.url))?;
        }
        Ok(count)
    }

    pub async fn key_for(
        &self,
        token: &str,
        settings: &Oidc,
        policy: &Policy,
        allowances: &Allowances,
    ) -> Result<Arc<Key>, TokenError> {
        let claims = self.signed_claims(token).await?;
        let mut grant = claims::grant(&claims, settings)?;
        grant.sign_in_expires = first_refused(&claims);
        grant.sign_in = Some(exeat_ledger::Hash::of(token));
        let catalogue = grant.fit(policy).map_err(|_| {
            TokenError::Invalid(
                "its tenant, user, role or catalogue is not one that the policy can take",
            )
        })?;
        let allowance = allowances.of_person(&grant, &policy.server);
        Ok(Arc::new(Key { id: TOKEN_KEY_ID.into(), grant, catalogue: Some(catalogue), allowance }))
    }

    /// Pass only a token that the gateway itself got for a browser, since an agent may hold one
    /// with the same claims.
    pub async fn approver_for(
        &self,
        token: &str,
        settings: &Oidc,
        roles: &ApproverRoles,
    ) -> Result<SignedInApprover, TokenError> {
        claims::approver(&self.signed_claims(token).await?, settings, roles)
    }

    /// Returns the claims of a current access token that the issuer signed.
    async fn signed_claims(&self, token: &str) -> Result<Value, TokenError> {
        // Until the signature is checked, the claims only choose the keys to check it with.
        let unchecked = jsonwebtoken::dangerous::insecure_decode::<Value>(token)
            .map_err(|_| TokenError::Invalid("it is not a signed JWT"))?;
        let (header, claimed) = (unchecked.header, unchecked.claims);
        let Some(set) = self.0.iter().find(|set| set.name.is_named_in(&claimed)) else {
            let why = claimed.get("iss").map_or(INCOMPLETE, |_| "it is from another issuer");
            return Err(TokenError::Invalid(why));
        };
        if !may_be_access_token(&header, &claimed) {
            return Err(TokenError::Invalid("it is not a plain access token"));
        }
        let keys = set.keys_for(header.kid.as_deref()).await.ok_or(TokenError::IssuerDown)?;
        // The token may choose among a key's algorithms, and never another kind of key.
        let keys = keys.iter().filter(|it| {
            (header.kid.is_none() || it.id == header.kid)
                && it.key.family() == header.alg.family()
                && it.issuer.as_ref().is_none_or(|issuer| is_issuer_of(issuer, &claimed))
        });
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        (validation.leeway, validation.validate_nbf) = (CLOCK_SKEW_SECONDS, true);
        // The audience is compared with the other claims, since it may be spelt in several ways.
        validation.validate_aud = false;
        let mut why = "none of the issuer's keys signed it";
        for public in keys {
            match jsonwebtoken::decode(token, &public.key, &validation)
                .map_err(jsonwebtoken::errors::Error::into_kind)
            {
                Ok(token) => return Ok(token.claims),
                Err(ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature) => {
                    why = "it has expired, or is not valid yet"
                }
                Err(ErrorKind::MissingRequiredClaim(_)) => why = INCOMPLETE,
                Err(_) => {}
            }
        }
        Err(TokenError::Invalid(why))
    }
}

/// Gives the time from which [`Issuer::signed_claims`] refuses the token. It goes by whole seconds.
fn first_refused(claims: &Value) -> Option<Timestamp> {
    let last = claims.get("exp")?.as_f64()?.round() as i64;
    Timestamp::from_second(last.saturating_add_unsigned(CLOCK_SKEW_SECONDS + 1)).ok()
}

fn names(settings: &Oidc) -> impl Iterator<Item = IssuerName> {
    settings.issuers.iter().map(|url| IssuerName::new(url, settings.tenant.as_deref()))
}

/// An issuer signs other things with the same keys. RFC 9068 marks an access token as `at+jwt`, but
/// most issuers do not, so only what is marked as something else is refused.
fn may_be_access_token(header: &Header, claims: &Value) -> bool {
    let media_type = header.typ.as_deref().unwrap_or_default().to_ascii_lowercase();
    let kind = media_type.trim_start_matches("application/").strip_suffix("+jwt");
    // Keycloak says it in a claim.
    let claimed_kind = claims.get("typ").and_then(Value::as_str);
    matches!(kind, None | Some("at"))
        && !matches!(claimed_kind, Some("ID" | "Refresh" | "Offline" | "Logout"))
        && header.crit.is_none()
}
