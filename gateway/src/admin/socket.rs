//! The Unix socket. It lies in `secrets/`, so only who can read the signing key can use it.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::PathBuf,
    sync::Arc,
};

use axum::{Router, body::Bytes, extract::State, http::StatusCode, routing::post};
use serde_json::json;
use tokio::{net::UnixListener, sync::Mutex};
use tokio_util::sync::CancellationToken;

use super::{Done, Keys, Order, PATIENCE};
use crate::{
    deployment::Deployment,
    error::{Error, Result, root_cause},
    wire,
};

const NAME: &str = "admin.sock";
/// What the address of a Unix socket holds, on the system that allows least.
const MAX_PATH_BYTES: usize = 103;

pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// The caller holds the ledger, so a socket that is there was left by a crash.
    pub fn bind(deployment: &Deployment) -> Result<Self> {
        let path = deployment.secrets().join(NAME);
        let _ = fs::remove_file(&path);
        let (address, _folder) = address(deployment);
        let bound = UnixListener::bind(address).and_then(|listener| {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map(|()| listener)
        });
        Ok(Self {
            listener: bound.map_err(Error::cannot(format!("listen on {}", path.display())))?,
            path,
        })
    }

    pub async fn serve(self, keys: Keys, stop: CancellationToken) {
        let router = Router::new().route("/", post(handle)).with_state(Arc::new(Mutex::new(keys)));
        let _ =
            axum::serve(self.listener, router).with_graceful_shutdown(stop.cancelled_owned()).await;
        let _ = fs::remove_file(self.path);
    }
}

/// Nothing if no gateway listens.
pub(super) async fn send(deployment: &Deployment, order: &Order) -> Result<Option<Done>> {
    let failed = |error| Error::cannot("talk to the running gateway")(root_cause(error));
    let (address, _folder) = address(deployment);
    let client =
        wire::http_client(false).unix_socket(address).timeout(PATIENCE).build().map_err(failed)?;
    let response =
        match client.post("http://localhost/").body(json!(order).to_string()).send().await {
            Err(error) if error.is_connect() => return Ok(None),
            sent => sent.map_err(failed)?,
        };
    let (succeeded, body) =
        (response.status().is_success(), response.bytes().await.map_err(failed)?);
    let answer = if succeeded {
        serde_json::from_slice(&body).map(Ok)
    } else {
        serde_json::from_slice(&body).map(Err)
    };
    answer.map_err(Error::cannot("understand the running gateway"))?.map(Some)
}

async fn handle(State(keys): State<Arc<Mutex<Keys>>>, body: Bytes) -> (StatusCode, String) {
    // In a task of its own, so that a hang-up cannot stop it halfway.
    let done = tokio::spawn(async move {
        let order = serde_json::from_slice(&body).map_err(Error::cannot("read the order"))?;
        keys.lock().await.carry_out(&order).await
    });
    match done.await.map_err(Error::cannot("carry out the order")).flatten() {
        Ok(done) => (StatusCode::OK, json!(done).to_string()),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, json!(error).to_string()),
    }
}

/// A path that is too long for a socket goes through the open folder, which must be kept.
fn address(deployment: &Deployment) -> (PathBuf, Option<File>) {
    let path = deployment.secrets().join(NAME);
    match File::open(deployment.secrets()).ok().filter(|_| path.as_os_str().len() > MAX_PATH_BYTES)
    {
        Some(folder) => {
            (format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into(), Some(folder))
        }
        None => (path, None),
    }
}
