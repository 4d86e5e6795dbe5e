//! What needs no key: the gateway's public key, and where a client can sign in.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderValue, header},
    routing::{MethodRouter, get},
};
use serde_json::{Value, json};

use crate::{gateway::Gateway, policy::Policy};

const METADATA: &str = "/.well-known/oauth-protected-resource";

pub(super) fn routes(gateway: &Gateway) -> Router<Arc<Gateway>> {
    let router = Router::new().route("/.well-known/jwks.json", serve(&gateway.key_set));
    let Some(oidc) = &gateway.policy.oidc else { return router };
    let mut metadata = json!({
        "resource": gateway.policy.server.resource(),
        "authorization_servers": [oidc.issuer],
        "bearer_methods_supported": ["header"],
    });
    // RFC 9728 allows no empty list, and a client would ask the issuer for an empty scope.
    if let Some(members) = metadata.as_object_mut().filter(|_| !oidc.scopes.is_empty()) {
        members.insert("scopes_supported".into(), json!(oidc.scopes));
    }
    // RFC 9728 puts the resource's path last; some clients ask without it.
    router.route(METADATA, serve(&metadata)).route(&format!("{METADATA}/mcp"), serve(&metadata))
}

/// The `WWW-Authenticate` header. `why` is what is wrong with a token that was sent, in our words.
pub(super) fn challenge(policy: &Policy, why: Option<&str>) -> Option<HeaderValue> {
    let (oidc, address) = policy.oidc.as_ref().zip(policy.server.public_url.as_ref())?;
    let scope = match oidc.scopes.as_slice() {
        [] => String::new(),
        scopes => format!(", scope=\"{}\"", scopes.join(" ")),
    };
    let error = why
        .map(|why| format!(", error=\"invalid_token\", error_description=\"{why}\""))
        .unwrap_or_default();
    format!("Bearer resource_metadata=\"{address}{METADATA}/mcp\"{scope}{error}").parse().ok()
}

fn serve(document: &Value) -> MethodRouter<Arc<Gateway>> {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CACHE_CONTROL, "max-age=300"),
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    ];
    get((headers, document.to_string()))
}
