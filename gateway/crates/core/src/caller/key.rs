//! An agent's key, as it stands under one policy.

use std::sync::Arc;

use exeat_ledger::{Detail, Entry};
use exeat_policy::{ActsFor, Catalogue, Grant, is_free_name, is_name, is_user};

use super::Allowance;

/// The id of every key that stands for a token from the operator's issuer.
pub const TOKEN_KEY_ID: &str = "oidc";

pub struct Key {
    pub id: String,
    pub grant: Grant,
    /// This is `None` if the grant does not fit the policy, and the key then opens nothing.
    pub catalogue: Option<Arc<Catalogue>>,
    pub allowance: Arc<Allowance>,
}

impl Key {
    pub fn is_live(&self) -> bool {
        !self.allowance.is_revoked() && !self.grant.has_expired()
    }

    /// A call that has started may outlast its token, but none may start after it.
    pub fn may_start_call(&self) -> bool {
        self.is_live() && !self.grant.has_expired_sign_in()
    }

    pub fn as_record(&self) -> (Entry<'_>, Detail<'_>) {
        self.grant.as_record(&self.id)
    }

    /// Returns the key without its tenant, so that a refusal does not bring that into the ledger.
    pub fn without_tenant(&self) -> Arc<Self> {
        self.with_grant(Grant { tenant: None, ..self.grant.clone() })
    }

    /// Returns the key as it stands for the tenant and user that a request's headers name, if it
    /// may act for them. The error is for the program that sent the headers.
    pub fn acting_for(
        self: &Arc<Self>,
        tenant: Option<&str>,
        user: Option<&str>,
    ) -> Result<Arc<Self>, &'static str> {
        let mut grant = match (self.grant.acts_for, tenant, user) {
            (None, None, None) => return Ok(self.clone()),
            (None, ..) => {
                return Err(
                    "This key acts for its own user and tenant, and cannot send Exeat-User or Exeat-Tenant.",
                );
            }
            (Some(ActsFor::Users), Some(_), _) => {
                return Err(
                    "This key acts for the users of its own tenant, and cannot send Exeat-Tenant.",
                );
            }
            (Some(ActsFor::Tenants), tenant, _) if !tenant.is_some_and(is_free_name) => {
                return Err(
                    "This key acts for tenants: name one in one Exeat-Tenant header, with 1 to 256 bytes of UTF-8 and no `.` or `..` between slashes.",
                );
            }
            (_, Some(tenant), _) if is_list(tenant) => {
                return Err(
                    "Exeat-Tenant reads as a list of tenants, as a repeated header does. Name one.",
                );
            }
            (Some(_), ..) => self.grant.clone(),
        };
        grant.tenant = tenant.map(String::from).or(grant.tenant);
        grant.user = user.map_or(grant.user, String::from);
        if !is_user(&grant.user) {
            return Err(
                "This key acts for users: name one in one Exeat-User header, with 1 to 256 bytes of UTF-8.",
            );
        }
        Ok(self.with_grant(grant))
    }

    fn with_grant(&self, grant: Grant) -> Arc<Self> {
        let (catalogue, allowance) = (self.catalogue.clone(), self.allowance.clone());
        Arc::new(Self { id: self.id.clone(), grant, catalogue, allowance })
    }
}

/// A proxy joins repeated headers with commas. A name such as `Acme, Inc.` has one too.
fn is_list(header: &str) -> bool {
    header.contains(',') && header.split(',').map(str::trim).all(is_name)
}
