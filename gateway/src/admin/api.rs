//! The JSON API on the Unix sockets. `docs/identity.md` describes its keys part for applications.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{ConnectInfo, Path, State, connect_info::Connected},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::IncomingStream,
};
use exeat_base::{Deployment, Error, Result, deployment::read_text};
use exeat_ledger::{Approver, Decision, Hash, Reason};
use exeat_policy::{Grant, check_approver_name, is_user};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{net::UnixListener, sync::Mutex, task::spawn_blocking};

use super::{
    Authored, Keys, Loaded, Order, Reloads, accounts,
    approvals::{self, Verdict},
    ledger::{self, LedgerAdmin},
    list_keys,
};
use crate::{gateway::Live, status::Status};

pub(super) const LEDGER_PATH: &str = "/v1/ledger";
pub(crate) const RELOAD_PATH: &str = "/v1/reload";

/// The parts of a running gateway that its sockets, chores and reloads work on.
pub(crate) struct Admin {
    pub deployment: Deployment,
    pub live: Arc<Live>,
    pub keys: Mutex<Keys>,
    pub ledger_admin: Arc<LedgerAdmin>,
    pub reloads: Reloads,
}

/// The user at the other end, as the kernel vouches for it.
#[derive(Clone)]
pub(super) struct SocketUser {
    uid: Option<u32>,
    pub is_confined: bool,
}

impl Admin {
    /// Returns the routes that applications use to mint, list and revoke keys.
    pub fn key_routes(self: &Arc<Self>) -> Router {
        self.routes_of_keys(|grant| match grant.approver {
            true => Err(Error::new("this socket cannot mint an approver's key")
                .help("the operator does that, with `exeat key mint --approver`")),
            false => Ok(grant),
        })
    }

    fn routes_of_keys(self: &Arc<Self>, allow: fn(Grant) -> Result<Grant>) -> Router {
        let mint = async move |State(admin), ConnectInfo(user), body: Bytes| {
            respond(carry_out(admin, user, body, move |it| allow(it).map(Order::Mint))).await
        };
        let revoke = async |State(admin), ConnectInfo(user), body: Bytes| {
            respond(carry_out(admin, user, body, |it| Ok(Order::Revoke(it)))).await
        };
        let list = async |State(admin): State<Arc<Self>>| {
            respond(async move { list_keys(&admin.deployment, &admin.live.current()).await }).await
        };
        Router::new()
            .route("/v1/keys", get(list).post(mint))
            .route("/v1/keys/revoke", post(revoke))
            .with_state(self.clone())
    }

    /// Returns the routes for the operator, who alone can approve calls and look after the ledger.
    pub fn all_routes(self: &Arc<Self>) -> Router {
        let pending = async |State(admin): State<Arc<Self>>| {
            respond(async move { approvals::pending(&admin.live.current()).await }).await
        };
        let ledger = async |State(admin): State<Arc<Self>>,
                            ConnectInfo(SocketUser { uid, .. }),
                            body: Bytes| {
            respond(async move {
                let ledger::Request { task, author } = parse(&body)?;
                admin.ledger_admin.carry_out(task, author.vouch(uid)?).await
            })
            .await
        };
        let status = async |State(admin): State<Arc<Self>>| {
            let read = move || json!(Status::read(&admin.deployment, &admin.live.current()));
            respond(async { spawn_blocking(read).await.map_err(Error::cannot("read the status")) })
                .await
        };
        let accounts = async |State(admin): State<Arc<Self>>, body: Bytes| {
            let gateway = admin.live.current();
            respond(async move {
                let _room = gateway.shared.reserve.lend().await;
                accounts::work(&gateway.shared.accounts, Some(&gateway.policy), &parse(&body)?)
                    .await
            })
            .await
        };
        let reload = async |State(admin), body: Bytes| respond(reload(admin, body)).await;
        let own = Router::new()
            .route(RELOAD_PATH, post(reload))
            .route(accounts::PATH, post(accounts))
            .route("/v1/status", get(status))
            .route(LEDGER_PATH, post(ledger))
            .route("/v1/approvals", get(pending))
            .route("/v1/approvals/{id}", post(decide));
        own.with_state(self.clone()).merge(self.routes_of_keys(Ok))
    }
}

impl Connected<IncomingStream<'_, UnixListener>> for SocketUser {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        let remote = stream.io().peer_cred().ok();
        Self {
            uid: remote.map(|remote| remote.uid()),
            is_confined: remote.as_ref().is_none_or(exeat_sources::confine::is_confined),
        }
    }
}

async fn carry_out<T: DeserializeOwned>(
    admin: Arc<Admin>,
    sender: SocketUser,
    body: Bytes,
    order: impl FnOnce(T) -> Result<Order>,
) -> Result<Value> {
    let Authored { request, author } = parse(&body)?;
    let (order, who) = (order(request)?, author.vouch(sender.uid)?);
    let mut keys = admin.keys.lock().await;
    let _arrival = match &order {
        Order::Mint(grant) => {
            let gateway = admin.live.current();
            let arrival =
                gateway.shared.tenants.admit(grant.tenant.as_deref(), None, &gateway.policy.server);
            // The refusal has no entry of its own, so it is counted as turned away.
            arrival.inspect_err(|_| gateway.shared.turned_away.count(Reason::TenantLimit, None))?
        }
        Order::Revoke(_) => None,
    };
    keys.carry_out(&order, &who).await
}

#[derive(Deserialize, Serialize)]
pub struct Reload {
    /// The hash of the file that the sender means, if it means one. Paths differ between containers.
    pub policy: Option<Hash>,
}

async fn reload(admin: Arc<Admin>, body: Bytes) -> Result<Loaded> {
    let own = &admin.deployment.policy;
    if let Some(expected) = parse::<Reload>(&body)?.policy
        && read_text(own).is_ok_and(|text| Hash::of(text) != expected)
    {
        let message = format!("the running gateway loads {}, which is another text", own.display());
        return Err(Error::new(message).help("change that file, or restart with this --config"));
    }
    admin.reloads.ask().await
}

async fn decide(
    State(admin): State<Arc<Admin>>,
    ConnectInfo(SocketUser { uid, .. }): ConnectInfo<SocketUser>,
    Path(id): Path<String>,
    body: Bytes,
) -> Response {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sent {
        decision: Decision,
        by: String,
        login: Option<String>,
        reason: Option<String>,
    }
    respond(async move {
        let Sent { decision, by, login, reason } = parse(&body)?;
        if !is_user(&by) {
            return Err(Error::new("an approval records who gave it").help("give a name with --by"));
        }
        check_approver_name(&by)?;
        let login = login.filter(|login| *login != by && is_user(login));
        let approver = Approver { name: by, uid, login, ..Approver::default() };
        let verdict = Verdict { decision, approver, reason };
        approvals::decide_by_id(&admin.live.current(), &id, &verdict).await
    })
    .await
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(Error::cannot("read the request"))
}

/// The work runs in a task of its own, so that a hang-up cannot stop it halfway.
async fn respond<T: Serialize>(work: impl Future<Output = Result<T>> + Send + 'static) -> Response {
    let work = async { serde_json::to_string(&work.await?).map_err(Error::cannot("answer")) };
    let (status, body) =
        match tokio::spawn(work).await.map_err(Error::cannot("carry out the request")).flatten() {
            Ok(done) => (StatusCode::OK, done),
            Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, json!(error).to_string()),
        };
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}
