//! What a key stands for, and whether a policy can honour that.

use std::{ops::Deref, sync::Arc};

use exeat_base::{
    Error, Result,
    text::{printable, spelled_out, suggest},
};
pub use exeat_ledger::ActsFor;
use exeat_ledger::{Detail, Entry, Hash, random_hex};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Catalogue, Flow, NAME_RULE, Owner, Policy, Source, Tenancy, Variable, is_name};

const MAX_USER_BYTES: usize = 256;
pub const FREE_NAME_RULE: &str = "use 1 to 256 bytes of letters, digits, signs and spaces, with no space at either end and no `.` or `..` between slashes";

/// What a key stands for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub tenant: Option<String>,
    pub agent: String,
    /// Empty if the key acts for others and has no user to fall back on.
    #[serde(default)]
    pub user: String,
    pub role: Option<String>,
    pub catalogue: String,
    pub expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acts_for: Option<ActsFor>,
    /// The key opens the pages on which its user decides on calls. It has no agent or catalogue,
    /// and calls nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approver: bool,
    /// The hash of the issuer's token, if it comes from one.
    #[serde(skip)]
    pub sign_in: Option<Hash>,
    /// When that token expires. An approval does not cover this, so it serves the next token too.
    #[serde(skip)]
    pub sign_in_expires: Option<Timestamp>,
}

/// Whom a link to a source serves. One person's tokens may differ in their rights, so what was got
/// in exchange for one of them never serves another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Principal {
    pub owner: Owner,
    pub sign_in: Option<Hash>,
}

impl Principal {
    /// As a source sees it, which knows it as `owner`.
    pub fn at(&self, source: &Source, owner: Owner) -> Self {
        Self { owner, sign_in: self.sign_in.filter(|_| source.flow() == Some(Flow::TokenExchange)) }
    }
}

impl From<Owner> for Principal {
    fn from(owner: Owner) -> Self {
        Self { owner, sign_in: None }
    }
}

impl Deref for Principal {
    type Target = Owner;

    fn deref(&self) -> &Owner {
        &self.owner
    }
}

impl Grant {
    pub fn get(&self, variable: Variable) -> Option<&str> {
        match variable {
            Variable::Tenant => self.tenant.as_deref(),
            Variable::User => Some(&self.user),
            Variable::Role => self.role.as_deref(),
            Variable::Agent => Some(&self.agent),
        }
    }

    /// Its catalogue, if it is an agent's grant that this policy can honour.
    pub fn fit(&self, policy: &Policy) -> Result<Arc<Catalogue>> {
        if self.approver {
            return Err(Error::new("an approver's key cannot call tools"));
        }
        self.check_names()?;
        let catalogue = policy.catalogues.get(&self.catalogue).ok_or_else(|| {
            let help = suggest(&self.catalogue, policy.catalogues.keys().map(String::as_str));
            Error::new(format!("the policy has no catalogue {:?}", self.catalogue)).help(help)
        })?;
        self.check_tenancy(policy)?;
        let binding_role = || catalogue.tools.values().find(|tool| tool.binds(Variable::Role));
        match self.role.is_none().then(binding_role).flatten() {
            Some(tool) => {
                Err(Error::new(format!("the key has no role, and tool `{}` binds one", tool.name))
                    .help("mint it with --role"))
            }
            None => Ok(catalogue.clone()),
        }
    }

    /// Fails unless this policy can honour it, as an agent's grant or as an approver's.
    pub fn check(&self, policy: &Policy) -> Result<()> {
        if !self.approver {
            return self.fit(policy).map(drop);
        }
        self.check_names()?;
        check_approver_name(&self.user)?;
        match (policy.tenancy, &self.tenant, self.acts_for) {
            (Tenancy::Multi, Some(_), None)
            | (Tenancy::Multi, None, Some(ActsFor::Tenants))
            | (Tenancy::Single, None, None) => Ok(()),
            (Tenancy::Multi, ..) => {
                Err(Error::new("an approver decides for one tenant, or for all")
                    .help("mint the key with --tenant, or with --all-tenants"))
            }
            (Tenancy::Single, ..) => {
                Err(Error::new("the key names tenants, but the policy says tenancy = \"single\"")
                    .help("mint it without --tenant and --all-tenants"))
            }
        }
    }

    fn check_names(&self) -> Result<()> {
        for variable in [Variable::Tenant, Variable::Agent, Variable::Role] {
            let (is_valid, rule): (fn(&str) -> bool, _) = match variable {
                Variable::Agent if self.approver => (str::is_empty, "an approver has no agent"),
                Variable::Agent => (is_name, NAME_RULE),
                _ => (is_free_name, FREE_NAME_RULE),
            };
            if let Some(name) = self.get(variable).filter(|name| !is_valid(name)) {
                return Err(Error::new(format!("{name:?} cannot be a {}'s name", variable.name()))
                    .help(rule));
            }
        }
        let awaits_user = self.user.is_empty() && self.acts_for.is_some() && !self.approver;
        if !awaits_user && !is_user(&self.user) {
            return Err(Error::new(format!(
                "a user is 1 to {MAX_USER_BYTES} bytes of text, on one line"
            )));
        }
        Ok(())
    }

    fn check_tenancy(&self, policy: &Policy) -> Result<()> {
        let any_tenant = self.acts_for == Some(ActsFor::Tenants);
        match (policy.tenancy, &self.tenant) {
            (Tenancy::Single, _) if any_tenant => Err(Error::new(
                "the key acts for tenants, but the policy says tenancy = \"single\"",
            )
            .help("mint it with --acts-for users")),
            (_, Some(_)) if any_tenant => {
                Err(Error::new("a key that acts for tenants has none of its own")
                    .help("mint it without --tenant, or with --acts-for users"))
            }
            (Tenancy::Multi, None) if !any_tenant => Err(Error::new("the key has no tenant")
                .help("mint it with --tenant, or put tenancy = \"single\" in the policy")),
            // It would look confined to its tenant, and see everything.
            (Tenancy::Single, Some(_)) => {
                Err(Error::new("the key has a tenant, but the policy says tenancy = \"single\"")
                    .help("mint it without --tenant"))
            }
            _ => Ok(()),
        }
    }

    /// Whom a source is reached for.
    pub fn owner(&self) -> Owner {
        Owner::new(self.tenant.as_deref(), Some(&self.user))
    }

    pub fn principal(&self) -> Principal {
        Principal { owner: self.owner(), sign_in: self.sign_in }
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    pub fn has_expired_sign_in(&self) -> bool {
        self.sign_in_expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    /// The user can be erased. The rest are the operator's names.
    pub fn as_record<'a>(&'a self, key_id: &'a str) -> (Entry<'a>, Detail<'a>) {
        let (tenant, role) = (self.tenant.as_deref(), self.role.as_deref());
        let entry = Entry {
            tenant,
            agent: Some(self.agent.as_str()).filter(|_| !self.approver),
            key_id: Some(key_id),
            role,
            ..Entry::default()
        };
        (
            entry,
            Detail {
                user: Some(self.user.as_str()).filter(|user| !user.is_empty()),
                ..Detail::default()
            },
        )
    }
}

pub fn is_user(user: &str) -> bool {
    (1..=MAX_USER_BYTES).contains(&user.len()) && !user.contains(char::is_control)
}

/// Fails if the name has more in it than a reader of the ledger would see.
pub fn check_approver_name(name: &str) -> Result<()> {
    // Persian and Indian names are spelled with joiners.
    let unjoined = name.replace(['\u{200c}', '\u{200d}'], "");
    let seen = if unjoined.is_ascii() { name } else { &unjoined };
    if spelled_out(seen) == seen && !seen.trim().is_empty() {
        return Ok(());
    }
    let why = format!("the name \"{}\" is blank or has an invisible character", spelled_out(name));
    Err(Error::new(why).help("type the approver's name again, without pasting it"))
}

/// Whether this can be a tenant or a role, whose names come from other systems. It is safe to show.
pub fn is_free_name(name: &str) -> bool {
    let is_one_line = !name.contains(['\u{2028}', '\u{2029}']) && printable(name) == name;
    // Headers and some columns drop a space at the end, which would make two tenants one.
    let is_trimmed = name.trim() == name;
    // A source that is bound the name may use it as a path.
    let has_step = name.split(['/', '\\']).any(|part| matches!(part, "." | ".."));
    is_user(name) && is_one_line && is_trimmed && !has_step
}

/// What is kept of a key, in `keys.toml` and in a fleet's database.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredKey {
    pub id: String,
    pub hash: Hash,
    pub minted: Timestamp,
    pub revoked: Option<Timestamp>,
    pub grant: Grant,
}

impl StoredKey {
    /// The key's text, which is shown once, and what is kept of it.
    pub fn mint(grant: Grant) -> (String, Self) {
        let id = random_hex::<6>();
        let text = format!("exeat_{id}_{}", random_hex::<32>());
        let stored =
            Self { id, hash: Hash::of(&text), minted: Timestamp::now(), revoked: None, grant };
        (text, stored)
    }

    /// Whether this has the form of a key's text.
    pub fn could_be(text: &str) -> bool {
        let parts = text.strip_prefix("exeat_").and_then(|rest| rest.split_once('_'));
        parts.is_some_and(|(id, secret)| (id.len(), secret.len()) == (12, 64))
    }

    pub fn is_live(&self) -> bool {
        self.revoked.is_none() && !self.grant.has_expired()
    }
}
