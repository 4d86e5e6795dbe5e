//! The Unix sockets. The operator's lies in `secrets/`, so only who can read the signing key can
//! use it.

use std::{
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use axum::{
    Router,
    extract::{ConnectInfo, Request},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use exeat_base::{Deployment, Error, Result};
use exeat_sources::wire::{self, root_cause};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;

use super::{
    PATIENCE,
    api::{LEDGER_PATH, RELOAD_PATH, SocketUser},
};

/// What the address of a Unix socket holds, on the system that allows least.
const MAX_PATH_BYTES: usize = 103;

pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub fn bind(path: PathBuf, mode: u32) -> Result<Self> {
        let (address, _folder) = address(&path);
        // One that nobody listens on was left by a crash.
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        if is_socket && std::os::unix::net::UnixStream::connect(&address).is_err() {
            let _ = fs::remove_file(&path);
        }
        // It takes no connection before it has its mode, whatever the umask.
        let bind = || {
            let socket = tokio::net::UnixSocket::new_stream()?;
            socket.bind(&address)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(mode))?;
            socket.listen(1024)
        };
        Ok(Self { listener: bind().map_err(Error::file("listen on", &path))?, path })
    }

    pub async fn serve(self, routes: Router, stop: CancellationToken) {
        let routes = routes.layer(middleware::from_fn(refuse_children));
        let service = routes.into_make_service_with_connect_info::<SocketUser>();
        let _ = axum::serve(self.listener, service)
            .with_graceful_shutdown(stop.cancelled_owned())
            .await;
        let _ = fs::remove_file(self.path);
    }
}

async fn refuse_children(
    ConnectInfo(remote): ConnectInfo<SocketUser>,
    request: Request,
    next: Next,
) -> Response {
    if remote.is_confined {
        return (StatusCode::FORBIDDEN, "a source's child cannot use this socket").into_response();
    }
    next.run(request).await
}

/// Posts `body` to the running gateway, or without one asks for `path`. Returns `None` if none listens.
pub(crate) async fn send<T: DeserializeOwned>(
    deployment: &Deployment,
    path: &str,
    body: Option<&Value>,
) -> Result<Option<T>> {
    // Work on the ledger takes as long as the ledger is large, and a reload waits for sources.
    let patience =
        if [LEDGER_PATH, RELOAD_PATH].contains(&path) { Duration::MAX } else { PATIENCE };
    let failed = |error| Error::cannot("talk to the running gateway")(root_cause(error));
    let (address, _folder) = address(&deployment.socket());
    let client =
        wire::http_client(false).unix_socket(address).timeout(patience).build().map_err(failed)?;
    let url = format!("http://localhost{path}");
    let request = body.map_or(client.get(&url), |it| client.post(&url).body(it.to_string()));
    let response = match request.send().await {
        Err(error) if error.is_connect() => return Ok(None),
        sent => sent.map_err(|error| {
            failed(error).help("it may have stopped, before or after it did what was asked; a removal that it began is finished when it starts")
        })?,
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

/// A path that is too long for a socket goes through its open folder, which must be kept.
fn address(path: &Path) -> (PathBuf, Option<File>) {
    let folder = path
        .parent()
        .filter(|_| path.as_os_str().len() > MAX_PATH_BYTES)
        .and_then(|folder| File::open(folder).ok());
    match folder.zip(path.file_name()) {
        Some((folder, name)) => {
            (Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name), Some(folder))
        }
        None => (path.into(), None),
    }
}
