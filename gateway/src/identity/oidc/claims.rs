//! What a token's claims allow, and whom they name. The issuer's signature has been checked.

use exeat_policy::{ApproverRoles, CatalogueFrom, Grant, Oidc, check_approver_name, is_user};
use reqwest::Url;
use serde_json::Value;

use super::TokenError::{self, Insufficient, Invalid};

/// These ask the issuer for something, and not all issuers repeat them in an access token.
const ISSUERS_OWN_SCOPES: [&str; 4] = ["openid", "profile", "email", "offline_access"];
const SCOPE_CLAIMS: [&str; 2] = ["scope", "scp"];

/// A person who has signed in with a role that may approve.
pub(crate) struct SignedInApprover {
    pub user: String,
    pub role: String,
    pub issuer: String,
    /// This is `None` where there are no tenants.
    pub tenants: Option<Vec<String>>,
}

pub(super) fn approver(
    claims: &Value,
    settings: &Oidc,
    roles: &ApproverRoles,
) -> Result<SignedInApprover, TokenError> {
    check_access(claims, settings)?;
    let only = |name| <[String; 1]>::try_from(values(claims, name)).ok().map(|[value]| value);
    let user = only(&settings.user).filter(|user| is_user(user));
    let role = values(claims, &roles.claim).into_iter().find(|role| roles.names.contains(role));
    let tenants = settings.tenant.as_deref().map(|claim| values(claims, claim));
    if tenants.as_ref().is_some_and(Vec::is_empty) {
        return Err(Insufficient("it names no tenant"));
    } else if user.as_deref().is_some_and(|name| check_approver_name(name).is_err()) {
        return Err(Invalid("its name is blank or has an invisible character"));
    }
    Ok(SignedInApprover {
        user: user.ok_or(Invalid("it does not name exactly one user"))?,
        role: role.ok_or(Insufficient("it has no role that may approve"))?,
        issuer: only("iss").unwrap_or_default(),
        tenants,
    })
}

pub(super) fn grant(claims: &Value, settings: &Oidc) -> Result<Grant, TokenError> {
    check_access(claims, settings)?;
    let one = |name: &str, lacking| {
        let only = <[String; 1]>::try_from(values(claims, name));
        only.map(|[value]| value).map_err(|_| Invalid(lacking))
    };
    let role_claim = settings.role.as_deref();
    // Entra ID puts an address in the place of more than 200 groups.
    let is_elsewhere = |name| claims.get("_claim_names").is_some_and(|it| it.get(name).is_some());
    let no_role = |why| match role_claim.is_some_and(is_elsewhere) {
        true => Insufficient("the issuer left its roles out, as there are too many"),
        false => Insufficient(why),
    };
    let only_role = |claim| match values(claims, claim).is_empty() {
        true => Err(no_role("it has no role")),
        false => one(claim, "it does not have exactly one role"),
    };
    let role = || role_claim.map(only_role).transpose();
    let (role, catalogue) = match &settings.catalogue {
        CatalogueFrom::Fixed(name) => (role()?, name.clone()),
        CatalogueFrom::Claim(claim) => {
            (role()?, one(claim, "it does not name exactly one catalogue")?)
        }
        CatalogueFrom::Role(known) => {
            let roles = values(claims, role_claim.unwrap_or_default());
            let (role, catalogue) = known
                .iter()
                .find(|(role, _)| roles.contains(role))
                .ok_or_else(|| no_role("none of its roles has a catalogue"))?;
            (Some(role.clone()), catalogue.clone())
        }
    };
    let tenant = settings.tenant.as_deref();
    Ok(Grant {
        tenant: tenant
            .map(|claim| one(claim, "it does not name exactly one tenant"))
            .transpose()?,
        agent: settings.agent.clone(),
        user: one(&settings.user, "it does not name exactly one user")?,
        role,
        catalogue,
        ..Grant::default()
    })
}

fn check_access(claims: &Value, settings: &Oidc) -> Result<(), TokenError> {
    let is_ours = |given: &String| settings.audiences.iter().any(|it| is_same_audience(it, given));
    if !values(claims, "aud").iter().any(is_ours) {
        Err(Invalid("it is for another audience"))
    } else if !has_scopes(claims, settings) {
        Err(Insufficient("it lacks a scope that is required"))
    } else {
        Ok(())
    }
}

/// A client may have asked for an address with capitals in its host, or with a final slash.
fn is_same_audience(wanted: &str, given: &str) -> bool {
    let canonical = |text: &str| {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        Some(url.as_str().trim_end_matches('/').to_owned())
    };
    wanted == given || canonical(wanted).is_some_and(|wanted| Some(wanted) == canonical(given))
}

fn has_scopes(claims: &Value, settings: &Oidc) -> bool {
    let mut granted = SCOPE_CLAIMS.map(|name| values(claims, name)).concat();
    // Entra ID gives an application that calls for itself no scopes, and roles in their place.
    let is_application = claims.get("idtyp").is_some_and(|kind| kind == "app")
        || claims.get("oid").is_some_and(|id| Some(id) == claims.get("sub"));
    if granted.is_empty() && is_application {
        granted = values(claims, "roles");
        if let CatalogueFrom::Role(known) = &settings.catalogue
            && known.iter().any(|(role, _)| granted.contains(role))
        {
            return true;
        }
    }
    let is_issuers_own = |scope: &str| ISSUERS_OWN_SCOPES.contains(&scope);
    let is_met = |scope: &str| {
        // Clients ask for `api://…/mcp`, and the token, which is for that API, says only `mcp`.
        let is_api = |api: &str| api.contains(':') || settings.audiences.iter().any(|it| it == api);
        let last_part = scope.rsplit_once('/').filter(|(api, _)| is_api(api)).map(|(_, it)| it);
        granted.iter().any(|granted| match last_part {
            // This asks for whatever the client has been granted.
            Some(".default") => !is_issuers_own(granted),
            _ => granted == scope || Some(granted.as_str()) == last_part,
        })
    };
    let has_others = !settings.scopes.iter().all(|scope| is_issuers_own(scope));
    settings.scopes.iter().all(|scope| is_met(scope) || (has_others && is_issuers_own(scope)))
}

/// Gives the names that a claim holds, or none if any part of it is not a name.
fn values(claims: &Value, name: &str) -> Vec<String> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    };
    let all: Option<Vec<_>> = match find(claims, name) {
        // To skip what is not text would make a list of two tenants read as one.
        Some(Value::Array(items)) => {
            // RFC 9068 lists roles as `{"value": NAME}`.
            items.iter().map(|item| text(item.get("value").unwrap_or(item))).collect()
        }
        // Keycloak lists organizations as `{"NAME": {…}}`. In `{"id": 7}`, the key is no name.
        Some(Value::Object(named)) => {
            named.iter().map(|(name, about)| about.is_object().then(|| name.clone())).collect()
        }
        one => one.and_then(text).map(|text| vec![text]),
    };
    let all = all.unwrap_or_default();
    match SCOPE_CLAIMS.contains(&name) {
        true => all.iter().flat_map(|it| it.split_ascii_whitespace()).map(String::from).collect(),
        false => all,
    }
}

/// Follows a path with dots. Each key in it may hold dots itself, as a URL does.
fn find<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    claims.get(path).or_else(|| {
        path.match_indices('.')
            .find_map(|(at, _)| find(claims.get(path.get(..at)?)?, path.get(at + 1..)?))
    })
}
