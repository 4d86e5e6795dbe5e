//! A browser's way to a provider and back: the authorization code flow, with PKCE.
//!
//! All that must be remembered meanwhile is sealed in the browser's cookie. So any gateway of a
//! fleet can take the browser back, and no other browser can finish what this one began.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use exeat_base::{Error, Result};
use exeat_core::Key;
use exeat_ledger::{Data, Entry, Hash, Kind, data, random_hex};
use exeat_policy::{Policy, Source};
use jiff::{SignedDuration, Timestamp};
use reqwest::{Method, header};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::{
    Accounts, Listed, Person,
    connections::Connection,
    discovery::Provider,
    provider::{Issued, TokenEndpoint, answer, error_code},
    settings::{Client, Settings},
    store::Shelf,
    vault::Vault,
};

const VISIT: SignedDuration = SignedDuration::from_mins(15);
/// A registration's secret may expire, so an old one gets no new connections.
const REGISTRATION: SignedDuration = SignedDuration::from_hours(1);
const COOKIE: &str = "cookie";

/// Where to send the browser, and the cookie to give it.
pub struct Departure {
    pub url: Url,
    pub cookie: String,
}

/// What a browser left for.
#[derive(Serialize, Deserialize)]
pub struct Visit {
    /// The source whose account it is to connect, or `None` if it is an approver's.
    pub source: Option<String>,
    /// The end of the link that it came with.
    pub link: String,
    /// Whom it has proved to be, and with which key. Without this, it left to sign in.
    pub proof: Option<(Person, String)>,
    state: String,
    verifier: String,
    /// The [`destination`] when it left.
    destination: String,
    /// The id of the gateway's registration, unless the policy gives the client.
    registration: Option<String>,
    expires: Timestamp,
}

pub enum Setback {
    /// This browser did not begin it, or that was too long ago.
    Stale,
    /// The link is for another person.
    SomeoneElse,
    /// The person or the provider said no, with this error code.
    Declined(String),
    Failed(Error),
}

#[derive(Serialize, Deserialize)]
struct Registration {
    client: Client,
    made: Timestamp,
}

type Query = HashMap<String, String>;

impl Accounts {
    pub async fn leave_to_sign_in(
        &self,
        policy: &Policy,
        source: Option<&Source>,
        link: &str,
    ) -> Result<Departure, Setback> {
        self.leave(&sign_in(policy)?, source, link, None).await
    }

    /// `key` is what the browser has proved to hold.
    pub async fn leave_to_connect(
        &self,
        source: &Source,
        link: &str,
        key: &Key,
    ) -> Result<Departure, Setback> {
        let person = Person::of(&key.grant.owner());
        if self.vault().await?.connection_id(&source.name, &person) != link {
            return Err(Setback::SomeoneElse);
        }
        let settings = of_source(source, &person)?;
        self.leave(&settings, Some(source), link, Some((person, key.id.clone()))).await
    }

    /// Finds the visit among the cookies of a browser that has come back with this query.
    pub async fn visit(&self, cookies: &[&str], query: &Query) -> Result<Visit, Setback> {
        let (vault, state) = (self.vault().await?, query.get("state").ok_or(Setback::Stale)?);
        let open = |cookie: &&str| vault.open_cookie::<Visit>(COOKIE, cookie);
        let own = cookies.iter().filter_map(open).find(|it| Hash::of(&it.state) == Hash::of(state));
        let Some(visit) = own else {
            self.spend(&vault, state).await?;
            return Err(Setback::Stale);
        };
        let is_spent = self.store.get(Shelf::Spent, state).await?.is_some();
        if is_spent || visit.expires <= Timestamp::now() { Err(Setback::Stale) } else { Ok(visit) }
    }

    /// Someone may have been passed the provider's address, and have consented there. Whoever began
    /// the visit must not get that account by asking them for the address that they came back to.
    async fn spend(&self, vault: &Vault, state: &str) -> Result<()> {
        let is_ours =
            state.get(..32).is_some_and(|it| Hash::of(signed(vault, it)) == Hash::of(state));
        let now = Timestamp::now();
        let time = now.to_string().into_bytes();
        if is_ours && self.store.swap(Shelf::Spent, state, None, Some(&time)).await? {
            for (id, time) in self.store.all(Shelf::Spent).await? {
                let spent = str::from_utf8(&time).ok().and_then(|it| it.parse::<Timestamp>().ok());
                if spent.is_none_or(|spent| now.duration_since(spent) > VISIT * 2) {
                    self.store.swap(Shelf::Spent, &id, Some(&time), None).await?;
                }
            }
        }
        Ok(())
    }

    /// Returns the access token that the browser has signed in for.
    pub async fn signed_in(
        &self,
        policy: &Policy,
        visit: &Visit,
        query: &Query,
    ) -> Result<String, Setback> {
        let (settings, None) = (sign_in(policy)?, &visit.proof) else { return Err(Setback::Stale) };
        let provider = self.provider(&settings).await?;
        Ok(self.redeem(&settings, &provider, visit, query).await?.1.access_token)
    }

    /// Keeps the account that the browser has consented for, once that is on record.
    pub async fn connect(
        &self,
        source: &Source,
        visit: &Visit,
        query: &Query,
    ) -> Result<(), Setback> {
        let proof = visit.proof.as_ref().filter(|_| visit.source.as_ref() == Some(&source.name));
        let (person, key_id) = proof.ok_or(Setback::Stale)?;
        let settings = of_source(source, person)?;
        let provider = self.provider(&settings).await?;
        let (endpoint, tokens) = self.redeem(&settings, &provider, visit, query).await?;
        let now = Timestamp::now();
        let connection = Connection {
            about: Listed {
                source: source.name.clone(),
                person: person.clone(),
                since: now,
                renewed: now,
            },
            origin: settings.origin,
            issuer: settings.issuer.or(provider.issuer.clone()),
            endpoint,
            revocation_url: provider.revocation_url.clone(),
            resource: provider.resource.clone(),
            tokens,
            claimed: None,
        };
        let vault = self.vault().await?;
        let id = vault.connection_id(&source.name, person);
        let data =
            Some(Data::Connection(data::Connection { source: source.name.clone(), cause: None }));
        let entry = Entry {
            tenant: person.tenant.as_deref(),
            key_id: Some(key_id),
            data,
            ..Entry::default()
        };
        self.record(Kind::Connected, &entry, Some(&person.user)).await?;
        self.store.put(Shelf::Connections, &id, Some(&vault.seal(&id, &connection)?)).await?;
        self.held.lock((source.name.clone(), person.owner().into())).await.clear();
        Ok(())
    }

    /// How the gateway describes itself to a provider. `source` is `None` for signing in.
    pub fn client_document(&self, source: Option<&str>) -> Result<Value> {
        let folder = self.folder(source)?;
        Ok(json!({
            "client_id": format!("{folder}/client.json"),
            "client_name": "Exeat",
            "redirect_uris": [format!("{folder}/callback")],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }))
    }

    /// Each provider sends browsers back to an address of its own, so none can answer for another.
    fn folder(&self, source: Option<&str>) -> Result<String> {
        let site = self.site()?;
        Ok(source.map_or(format!("{site}/sign-in"), |source| format!("{site}/connect/{source}")))
    }

    async fn leave(
        &self,
        settings: &Settings,
        source: Option<&Source>,
        link: &str,
        proof: Option<(Person, String)>,
    ) -> Result<Departure, Setback> {
        let (provider, to) =
            (self.provider(settings).await?, proof.as_ref().and(source).map(|it| it.name.as_str()));
        let url = provider.authorize_url.as_deref().and_then(|it| Url::parse(it).ok());
        let mut url = url.ok_or_else(|| {
            Error::new("the provider has no https `authorization_endpoint`; set `authorize_url`")
        })?;
        if provider.lacks_pkce {
            return Err(Error::new("the provider does not say that it has PKCE with S256").into());
        }
        let (registration, client) = match settings.client.clone() {
            Some(client) => (None, client),
            None => self.registered(&provider, to).await.map(|(id, client)| (Some(id), client))?,
        };
        let (random, verifier) = (random_hex::<16>(), random_hex::<32>());
        // Only a browser that has proved whose it is gets a state that can take room in the store.
        let state = if proof.is_some() { signed(&*self.vault().await?, &random) } else { random };
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        let callback = format!("{}/callback", self.folder(to)?);
        // OpenID Connect grants offline access only with a consent that is asked for.
        let is_offline = provider.scope.split(' ').any(|scope| scope == "offline_access");
        let is_prompted = url.query_pairs().any(|(name, _)| name == "prompt");
        let own = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &callback),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("prompt", if is_offline && !is_prompted && to.is_some() { "consent" } else { "" }),
        ];
        url.query_pairs_mut()
            .extend_pairs(own.into_iter().chain(provider.purpose()).filter(|it| !it.1.is_empty()));
        let (source, link, expires) =
            (source.map(|it| it.name.clone()), link.into(), Timestamp::now() + VISIT);
        let destination = destination(settings, &provider);
        let visit =
            Visit { source, link, proof, state, verifier, destination, registration, expires };
        Ok(Departure { url, cookie: self.vault().await?.seal_cookie(COOKIE, &visit)? })
    }

    async fn redeem(
        &self,
        settings: &Settings,
        provider: &Provider,
        visit: &Visit,
        query: &Query,
    ) -> Result<(TokenEndpoint, Issued), Setback> {
        // Otherwise a server could name one provider for the consent, and its own for the code.
        if visit.destination != destination(settings, provider) {
            return Err(Error::new("the provider has changed while the browser was away").into());
        } else if !provider.is_named(query.get("iss").map(String::as_str)) {
            return Err(Error::new(
                "the browser came back from another issuer than it was sent to",
            )
            .into());
        }
        let declined =
            || Setback::Declined(error_code(query.get("error").map_or("?", String::as_str)));
        let code = query.get("code").ok_or_else(declined)?;
        let client = match &visit.registration {
            Some(id) => self.registration(id).await?.map(|it| it.client),
            None => settings.client.clone(),
        };
        let mut endpoint = provider.endpoint(client.ok_or(Setback::Stale)?);
        let callback =
            format!("{}/callback", self.folder(visit.proof.as_ref().and(visit.source.as_deref()))?);
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &callback),
            ("code_verifier", &visit.verifier),
            ("resource", &provider.resource),
        ];
        let tokens = self.http.token(&mut endpoint, &form).await.map_err(|it| it.to_string())?;
        Ok((endpoint, tokens))
    }

    /// The gateway's client at a provider that the policy gives none for, and its id in the store.
    async fn registered(
        &self,
        provider: &Provider,
        source: Option<&str>,
    ) -> Result<(String, Client)> {
        // There are two places, used in turn, so that a browser on its way finds its client again.
        let (vault, now) = (self.vault().await?, Timestamp::now());
        let period = |time: Timestamp| time.as_second() / REGISTRATION.as_secs();
        let id = vault.id(&(
            &provider.token_url,
            self.folder(source)?,
            &provider.scope,
            period(now) % 2,
        ));
        let old = self.store.get(Shelf::Clients, &id).await?;
        let known = old.as_ref().and_then(|sealed| vault.open::<Registration>(&id, sealed));
        if let Some(known) = known.filter(|it| period(it.made) == period(now))
            && !self.has_forgotten(provider, &known.client, source).await?
        {
            return Ok((id, known.client));
        }
        let new = Registration { client: self.register(provider, source).await?, made: now };
        self.store.swap(Shelf::Clients, &id, old.as_deref(), Some(&vault.seal(&id, &new)?)).await?;
        // Another gateway may have been first.
        let client = self.registration(&id).await?.unwrap_or(new).client;
        Ok((id, client))
    }

    /// A provider that has forgotten a client shows the browser an error, and never sends it back.
    /// So it is first asked to redeem a made-up code, and says whether the client or the code is wrong.
    async fn has_forgotten(
        &self,
        provider: &Provider,
        client: &Client,
        source: Option<&str>,
    ) -> Result<bool> {
        let (made_up, callback) =
            (random_hex::<32>(), format!("{}/callback", self.folder(source)?));
        let form = [
            ("grant_type", "authorization_code"),
            ("code", &made_up),
            ("redirect_uri", &callback),
            ("code_verifier", &made_up),
        ];
        let answer = self.http.token(&mut provider.endpoint(client.clone()), &form).await;
        Ok(answer.is_err_and(|denial| denial.is_of_the_client()))
    }

    async fn registration(&self, id: &str) -> Result<Option<Registration>> {
        let (vault, sealed) = (self.vault().await?, self.store.get(Shelf::Clients, id).await?);
        Ok(sealed.and_then(|sealed| vault.open(id, &sealed)))
    }

    /// Registration (RFC 7591) comes first, since few gateways can be reached by their provider.
    async fn register(&self, provider: &Provider, source: Option<&str>) -> Result<Client> {
        let (mut document, folder) = (self.client_document(source)?, self.folder(source)?);
        let Some(url) = &provider.registration_url else {
            if provider.takes_client_documents && folder.starts_with("https:") {
                return Ok(Client { id: format!("{folder}/client.json"), secret: None });
            }
            return Err(Error::new("the provider lets no client register itself")
                .help(format!("register one there with the redirect address {folder}/callback, and set `client_id`")));
        };
        let method = match (provider.takes_public_clients, provider.secret_in_body) {
            (true, _) => "none",
            (_, true) => "client_secret_post",
            _ => "client_secret_basic",
        };
        if let Some(members) = document.as_object_mut() {
            members.remove("client_id");
            members.insert("token_endpoint_auth_method".into(), method.into());
            members.insert(
                "application_type".into(),
                if folder.starts_with("https:") { "web" } else { "native" }.into(),
            );
        }
        let request = self.http.request(Method::POST, url).map_err(Error::new)?;
        let request =
            request.header(header::CONTENT_TYPE, "application/json").body(document.to_string());
        let (status, body) =
            answer(request).await.map_err(Error::cannot("register at the provider"))?;
        let text = |key| {
            body.get(key).and_then(Value::as_str).filter(|it| !it.is_empty()).map(String::from)
        };
        let id = text("client_id").filter(|_| status.is_success()).ok_or_else(|| {
            let code = error_code(&text("error").unwrap_or("?".into()));
            Error::new(format!(
                "the provider refuses to register the gateway: HTTP {status}, {code}"
            ))
        })?;
        Ok(Client { id, secret: text("client_secret") })
    }
}

/// The hash of all that says where a code goes, and then the token.
fn destination(settings: &Settings, provider: &Provider) -> String {
    let all = json!([provider.issuer, provider.token_url, provider.resource, settings.origin]);
    Hash::of(all.to_string()).to_string()
}

fn signed(vault: &Vault, random: &str) -> String {
    format!("{random}{}", vault.id(&("state", random)))
}

fn sign_in(policy: &Policy) -> Result<Settings, Setback> {
    let oidc = policy.oidc.as_ref().ok_or(Setback::Stale)?;
    Ok(Settings::of_sign_in(policy, oidc).map_err(|it| it.message)?)
}

fn of_source(source: &Source, person: &Person) -> Result<Settings, Setback> {
    Ok(Settings::of_source(source, &person.owner()).map_err(|it| it.message)?)
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<String> for Setback {
    fn from(why: String) -> Self {
        Self::Failed(Error::new(why))
    }
}
