//! Step one, and the way out: checks who is calling, reads the request, and sends the reply.

mod call;
mod cancellation;
mod door;
mod instructions;
mod protocol;
mod server;
mod well_known;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, BodyDataStream, Bytes, HttpBody},
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::any,
};
use exeat_ledger::Reason;
use futures_util::StreamExt;
use rmcp::model::ErrorCode;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::call::Message;
pub use self::door::Caller;
pub(crate) use self::{
    call::Call,
    cancellation::{Cancellation, InFlight},
};
use crate::{
    gateway::Gateway,
    release::{Refusal, Released, Reply, Unreceipted},
};

const BODY_PATIENCE: Duration = Duration::from_secs(10);

/// All that can be sent to an agent.
pub enum Answer {
    Released(Released),
    Unreceipted(Unreceipted),
    Handshake(server::Handshake),
    /// A status, with no body.
    Bare(StatusCode),
}

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    let elsewhere = (StatusCode::NOT_FOUND, "The MCP endpoint is /mcp\n");
    well_known::routes(&gateway)
        .route("/mcp", any(handle))
        .route("/mcp/", any(handle))
        .fallback(elsewhere)
        .with_state(gateway)
}

async fn handle(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Answer {
    gateway.opened.wait().await;
    let (head, body) = request.into_parts();
    let (caller, over_rate) = match door::pass(&gateway, &head, peer).await {
        Ok(passed) if head.method == Method::POST => passed,
        stopped => {
            // Reading would ask a client that waits for `100 Continue` to send.
            if !body.is_end_stream() && !head.headers.contains_key(header::EXPECT) {
                tokio::spawn(discard(body.into_data_stream()));
            }
            let not_post = Answer::Bare(StatusCode::METHOD_NOT_ALLOWED);
            return stopped.err().map_or(not_post, Answer::Unreceipted);
        }
    };
    // This future is dropped when the client hangs up. The task is not, and is told.
    let hang_up = CancellationToken::new();
    let _on_drop = hang_up.clone().drop_guard();
    let task = gateway.clone().tasks.spawn(answer(gateway, caller, over_rate, head, body, hang_up));
    task.await.unwrap_or(Answer::Bare(StatusCode::INTERNAL_SERVER_ERROR))
}

async fn answer(
    gateway: Arc<Gateway>,
    caller: Caller,
    over_rate: Option<Duration>,
    head: Parts,
    body: Body,
    hang_up: CancellationToken,
) -> Answer {
    let (body, unread) =
        read_body(&head.headers, body, gateway.policy.server.max_request_bytes).await;
    let mut call = Call::new(caller, body);
    // The start of a body is not parsed: it could read as a whole request, and be recorded as one.
    let message = unread.map_or_else(|| call.understand(&head.headers), Err);
    if !matches!(message, Ok(Message::Other | Message::Cancel(_)))
        && !gateway.recorder.is_available()
    {
        return gateway.refuse(&call, Refusal::of(Reason::LedgerUnavailable)).await.into();
    }
    let refusal = match (message, over_rate) {
        (Err(refusal), _) => refusal,
        (Ok(_), _) if let Some(why) = call.caller().misnamed() => Refusal::bad_request(why),
        // It stopped while the body arrived.
        (Ok(message), _) if !call.caller().key().is_live() => {
            message.refused(Refusal::of(Reason::Unauthenticated), StatusCode::UNAUTHORIZED)
        }
        (Ok(Message::Cancel(id)), _) => {
            gateway.in_flight.cancel(call.caller(), &id);
            return Answer::Bare(StatusCode::ACCEPTED);
        }
        (Ok(message), Some(wait)) => {
            let limit = format!("This key is limited to {} requests", gateway.policy.server.rate);
            let refusal = Refusal::limit(Reason::RateLimited, &limit, wait);
            message.refused(refusal, StatusCode::TOO_MANY_REQUESTS)
        }
        (Ok(Message::ToolCall), None) => {
            let (cancellation, _registered) = gateway.in_flight.register(&call, hang_up);
            return gateway.call(&call, &cancellation).await.into();
        }
        (Ok(Message::Other), None) => match server::answer(&gateway, &call, head).await {
            Ok(handshake) => return Answer::Handshake(handshake),
            Err(refusal) => refusal,
        },
    };
    gateway.refuse(&call, refusal).await.into()
}

/// What was read, and the refusal if that is not all of it.
async fn read_body(headers: &HeaderMap, body: Body, max_bytes: usize) -> (Bytes, Option<Refusal>) {
    let announced = headers
        .get(header::CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    // Of a body that is announced as too large, the start is enough for the record.
    let enough = if announced > Some(max_bytes) { 0 } else { max_bytes };
    let (mut chunks, mut read) = (body.into_data_stream(), Vec::new());
    let reading =
        timeout(if enough == 0 { Duration::from_millis(100) } else { BODY_PATIENCE }, async {
            while read.len() <= enough {
                let Some(chunk) = chunks.next().await else { break };
                read.extend_from_slice(&chunk.ok()?);
            }
            Some(())
        });
    let whole = reading.await.ok().flatten().is_some();
    let refusal = if enough == 0 || read.len() > max_bytes {
        tokio::spawn(discard(chunks));
        let message = format!("The request is over the limit of {max_bytes} bytes. Send less.");
        Some(
            Refusal::new(Reason::TooLarge, message)
                .protocol(StatusCode::PAYLOAD_TOO_LARGE, ErrorCode::INVALID_REQUEST),
        )
    } else {
        (!whole).then(|| {
            Refusal::bad_request("The request's body broke off, or took more than 10 s to arrive.")
        })
    };
    (read.into(), refusal)
}

/// A client that is still sending when the connection closes sees a reset instead of our refusal.
async fn discard(mut chunks: BodyDataStream) {
    let _ =
        timeout(Duration::from_secs(2), async { while let Some(Ok(_)) = chunks.next().await {} })
            .await;
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        reply.map_or_else(Self::Unreceipted, Self::Released)
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        match self {
            Self::Released(released) => released.into_response(),
            Self::Unreceipted(refusal) => refusal.into_response(),
            Self::Handshake(handshake) => handshake.into_response(),
            Self::Bare(StatusCode::METHOD_NOT_ALLOWED) => {
                (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response()
            }
            Self::Bare(status) => status.into_response(),
        }
    }
}
