//! The way in and out: checks who is calling, reads the request, and sends the reply.

mod batch;
mod body;
mod cors;
mod door;
mod instructions;
mod pages;
mod protocol;
mod rejection;
mod reply;
mod request;
mod server;
mod well_known;

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use exeat_core::{Caller, Refusal, Shed, message};
use exeat_ledger::Reason;
use rmcp::model::ErrorCode;
use tokio_util::sync::CancellationToken;

use self::{
    cors::ListedOrigin,
    door::Authenticated,
    rejection::{Rejection, RpcError},
    request::{Message, Request},
};
pub(crate) use self::{door::RemoteClient, pages::runbook};
use crate::{
    counts::{Arrival, NoRoom},
    gateway::Gateway,
    in_flight::RequestName,
    load::Slot,
};

/// What all messages of one HTTP request have in common. Only a batch has more than one.
struct Exchange<'a> {
    gateway: &'a Arc<Gateway>,
    head: Parts,
    address: IpAddr,
    misnamed: Option<&'static str>,
    arrival: Result<Option<Arrival>, NoRoom>,
}

pub(crate) async fn respond(
    gateway: Arc<Gateway>,
    client: &RemoteClient,
    request: axum::extract::Request,
) -> Response {
    let (head, body) = request.into_parts();
    let server = &gateway.policy.server;
    let page = ListedOrigin::of(&head, server);
    let path = head.uri.path().trim_end_matches('/');
    // A proxy in front may or may not take the path of `public_url` off.
    let inner = path.strip_prefix(&server.public_path).filter(|rest| rest.starts_with('/'));
    let path = inner.unwrap_or(path);
    // A person's pages are not for other sites, even those in `origins`.
    if pages::serves(&gateway, path) {
        let path = path.to_owned();
        return Box::pin(pages::respond(gateway, head, path, body)).await;
    }
    let mut response = match page.as_ref().and_then(|page| page.preflight(&head)) {
        Some(preflight) => preflight,
        None if path == "/mcp" => handle(gateway, client, head, body).await,
        None if path == "/runbook" && head.method == Method::GET => runbook(),
        None => well_known::answer(&gateway, &head.method, path).unwrap_or_else(|| {
            (StatusCode::NOT_FOUND, "The MCP endpoint is /mcp\n").into_response()
        }),
    };
    if let Some(page) = page {
        page.let_read(&mut response);
    }
    response
}

async fn handle(gateway: Arc<Gateway>, client: &RemoteClient, head: Parts, body: Body) -> Response {
    gateway.shared.opened.wait().await;
    let authenticated = match door::pass(&gateway, &head, client).await {
        Ok(authenticated) if head.method == Method::POST => authenticated,
        stopped => {
            // Reading would ask a client that waits for `100 Continue` to send.
            if !body.is_end_stream() && !head.headers.contains_key(header::EXPECT) {
                tokio::spawn(body::discard(body.into_data_stream()));
            }
            let not_post = (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]);
            return stopped.map(|_| not_post).into_response();
        }
    };
    // This future is dropped when the client hangs up. The task is not, and is told.
    let hang_up = CancellationToken::new();
    let _on_drop = hang_up.clone().drop_guard();
    // It is boxed, since starting and ending a task each copy its future several times.
    let task = gateway.clone().shared.tasks.spawn(Box::pin(async move {
        let mut slot =
            gateway.shared.load.enter(authenticated.caller.tenant(), gateway.max_connections());
        (answer(&gateway, &mut slot, authenticated, head, body, hang_up).await, slot)
    }));
    let Ok((response, slot)) = task.await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    client.hold_until_sent(slot);
    response
}

async fn answer(
    gateway: &Arc<Gateway>,
    slot: &mut Slot,
    authenticated: Authenticated,
    mut head: Parts,
    body: Body,
    hang_up: CancellationToken,
) -> Response {
    let Authenticated { caller, address, misnamed, arrival, over_rate } = authenticated;
    let (body, unread) = body::read(&head.headers, body, gateway, slot).await;
    protocol::merge_repeats(&mut head.headers);
    let mut exchange = Exchange { gateway, head, address, misnamed, arrival };
    let headers = &exchange.head.headers;
    // The start of a body is not parsed: it could read as a whole request, and be recorded as one.
    if unread.is_none()
        && let Some(messages) = batch::split(headers, &body)
    {
        return Box::pin(exchange.answer_each(slot, &caller, messages, over_rate, hang_up)).await;
    }
    let mut request = Request::new(caller, body);
    let message = unread.map_or_else(|| request.understand(headers), Err);
    // The headers would keep the connection's last read buffer for as long as the call takes.
    if matches!(message, Ok(Message::ToolCall)) {
        exchange.head = axum::http::Request::new(()).into_parts().0;
    }
    exchange.answer(slot, &request, message, over_rate, hang_up).await
}

impl Exchange<'_> {
    /// Answers a batch's messages in their order. The door has taken the first one's turn.
    async fn answer_each(
        &self,
        slot: &mut Slot,
        caller: &Caller,
        messages: Vec<Bytes>,
        over_rate: Option<Duration>,
        hang_up: CancellationToken,
    ) -> Response {
        let mut replies = Vec::new();
        for body in messages {
            let mut request = Request::new(caller.clone(), body);
            let message = request.understand(&self.head.headers);
            let turn = match replies.is_empty() {
                true => Ok(over_rate),
                false => door::take_turn(self.gateway, caller.key()).await,
            };
            replies.push(match turn {
                Ok(wait) => self.answer(slot, &request, message, wait, hang_up.child_token()).await,
                Err(far_over) => far_over.answer(request.id.as_deref()),
            });
        }
        batch::join(replies)
    }

    async fn answer(
        &self,
        slot: &mut Slot,
        request: &Request,
        message: Result<Message, Rejection>,
        over_rate: Option<Duration>,
        hang_up: CancellationToken,
    ) -> Response {
        let Self { gateway, address, misnamed, .. } = *self;
        let needs_ledger = matches!(message, Ok(Message::ToolCall) | Err(_));
        let rejection = match (message, over_rate) {
            _ if needs_ledger && !gateway.recorder.is_available() => {
                Refusal::of(Reason::LedgerUnavailable).into()
            }
            (Err(rejection), _) => rejection,
            (Ok(_), _) if let Some(why) = misnamed => Rejection::bad_request(why),
            (Ok(message), _) if let Err(no_room) = &self.arrival => {
                message.refused(no_room.clone().into(), StatusCode::TOO_MANY_REQUESTS)
            }
            // The key or token stopped while the body arrived, or an earlier message was held.
            (Ok(message), _) if !request.call.caller.key().may_start_call() => {
                message.refused(Refusal::of(Reason::Unauthenticated), StatusCode::UNAUTHORIZED)
            }
            (Ok(message), _)
                if gateway.shared.accounts.is_stopped(&request.call.caller.key().grant) =>
            {
                let stopped = message!(
                    "The operator has stopped this user. Nothing was done. Do not retry; tell the user."
                );
                message.refused(
                    Refusal::saying(Reason::Unauthenticated, stopped),
                    StatusCode::FORBIDDEN,
                )
            }
            (Ok(Message::Cancel(id)), _) => {
                gateway.shared.in_flight.cancel(&RequestName::new(
                    &request.call.caller,
                    address,
                    &id,
                ));
                return StatusCode::ACCEPTED.into_response();
            }
            (Ok(message), _)
                if let Err(refusal) = gateway.shared.coordinator.check_keys_are_current() =>
            {
                message.refused(refusal, StatusCode::SERVICE_UNAVAILABLE)
            }
            (Ok(message), Some(wait)) => {
                let limit =
                    message!("This key is limited to {} requests", gateway.policy.server.rate);
                message.refused(
                    Refusal::limit(Reason::RateLimited, limit, wait),
                    StatusCode::TOO_MANY_REQUESTS,
                )
            }
            (Ok(message), None) if !slot.has_room() => {
                message.refused(Refusal::shed(Shed::Calls), StatusCode::TOO_MANY_REQUESTS)
            }
            (Ok(Message::ToolCall), None) => {
                // In the modern revision a client cancels only by hanging up.
                let id = request.id.as_ref().filter(|_| !request.is_modern);
                let name = id.map(|id| RequestName::new(&request.call.caller, address, id));
                let (cancellation, _registered) = gateway.shared.in_flight.register(name, hang_up);
                let reply = gateway.call(&request.call, slot, &cancellation).await;
                let reason =
                    reply.as_ref().ok().and_then(|it| it.ending().err()).map(Refusal::reason);
                let error = (reason == Some(Reason::UnknownTool))
                    .then(|| RpcError::new(StatusCode::OK, ErrorCode::INVALID_PARAMS));
                return reply::respond(request, &reply, error);
            }
            (Ok(Message::Probe(result)), None) => {
                return reply::fixed(request.id.as_deref(), result);
            }
            (Ok(Message::Other(message)), None) => {
                match Box::pin(server::answer(gateway, request, &self.head, *message)).await {
                    Ok(response) => return response,
                    Err(rejection) => rejection,
                }
            }
        };
        let reply = gateway.refuse(&request.call, rejection.grounds).await;
        reply::respond(request, &reply, rejection.error)
    }
}
