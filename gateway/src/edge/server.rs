//! The rmcp server for the handshake and `tools/list`, built for each request around one caller.

use std::{
    borrow::Cow,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderValue, Request, StatusCode, header, request::Parts},
    response::Response,
};
use exeat_base::text::clip;
use exeat_core::{Call, ListedTool, RecordedListing, Refusal, output_schema};
use exeat_ledger::Reason;
use exeat_policy::{Catalogue, Effect, Tool};
use exeat_sources::{contract::Contract, wire::VERSIONS};
use futures_util::stream;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        self, CacheScope, DiscoverResult, ErrorCode, Implementation, ListToolsResult,
        PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, ToolAnnotations,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde::Deserialize;
use serde_json::Value;

use super::{instructions, protocol, rejection::Rejection};
use crate::gateway::Gateway;

#[derive(Clone)]
struct Server {
    gateway: Arc<Gateway>,
    catalogue: Arc<Catalogue>,
    /// Set by a valid `tools/list`, to which rmcp answers with an empty list.
    wants_list: Arc<AtomicBool>,
}

/// What rmcp refuses comes back as a refusal, to be recorded like any other.
pub(super) async fn answer(
    gateway: &Arc<Gateway>,
    request: &super::Request,
    head: &Parts,
    message: Value,
) -> Result<Response, Rejection> {
    #[derive(Deserialize)]
    struct Outcome {
        error: Option<ErrorData>,
    }

    let (call, mut head) = (&request.call, head.clone());
    let message = protocol::for_rmcp(message, request.id.is_some(), &mut head.headers);
    let wants_list = Arc::new(AtomicBool::default());
    let server = Server {
        gateway: gateway.clone(),
        catalogue: call.caller.catalogue().clone(),
        wants_list: wants_list.clone(),
    };
    // The door has checked Host and Origin. Every answer is JSON, which all clients take.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    head.headers
        .insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let (mut head, body) =
        service.handle(Request::from_parts(head, Body::from(message))).await.into_parts();
    let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.unwrap_or_default();
    // The client's id goes back as it was written, which rmcp cannot do for every number.
    let id = format!(r#""id":{}"#, request.id.as_deref().unwrap_or("0"));
    let body = Bytes::from(String::from_utf8_lossy(&body).replacen(r#""id":0"#, &id, 1));

    let refusal = |message: &str, status, code| {
        Rejection::bad_request(clip(message, 512)).protocol(status, code)
    };
    match serde_json::from_slice(&body).ok().and_then(|outcome: Outcome| outcome.error) {
        Some(error) if error.code == ErrorCode::METHOD_NOT_FOUND => {
            Err(refusal("Method not found. This server has tools only.", head.status, error.code))
        }
        Some(error) => Err(refusal(&error.message, head.status, error.code).with_data(error.data)),
        None if wants_list.load(Relaxed) => {
            let tools = list(gateway, call).await.map_err(|refusal| {
                Rejection::from(refusal).protocol(StatusCode::OK, ErrorCode::INTERNAL_ERROR)
            })?;
            let pieces = with_tools(&body, tools).ok_or_else(|| Refusal::of(Reason::Internal))?;
            let length: usize = pieces.iter().map(Bytes::len).sum();
            head.headers.insert(header::CONTENT_LENGTH, length.into());
            let body = Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)));
            Ok(Response::from_parts(head, body))
        }
        None if head.status.is_success() => Ok(Response::from_parts(head, body.into())),
        None => Err(refusal(
            &String::from_utf8_lossy(&body),
            StatusCode::BAD_REQUEST,
            ErrorCode::INVALID_REQUEST,
        )),
    }
}

async fn list(gateway: &Gateway, call: &Call) -> Result<RecordedListing, Refusal> {
    let (caller, catalogue) = (&call.caller, call.caller.catalogue());
    let tools = gateway.sources.describe(catalogue, &caller.key().grant.principal()).await?;
    let as_listed = |(tool, contract): (Arc<Tool>, Arc<Contract>)| {
        let [plain, toon] = &contract.listed;
        let write = || ListedTool::new(listed(&tool, &contract, catalogue.toon));
        if catalogue.toon { toon } else { plain }.get_or_init(write).clone()
    };
    gateway.recorder.list(caller, &Vec::from_iter(tools.into_iter().map(as_listed))).await
}

/// Puts `tools` in the place of the empty list in rmcp's `answer`, without a copy.
fn with_tools(answer: &Bytes, tools: RecordedListing) -> Option<[Bytes; 3]> {
    const EMPTY: &str = r#""tools":[]"#;
    let end = memchr::memmem::rfind(answer, EMPTY.as_bytes())? + EMPTY.len();
    Some([answer.slice(..end - "[]".len()), tools.into_json(), answer.slice(end..)])
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("exeat", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions::for_catalogue(
                &self.catalogue,
                &self.gateway.policy.withheld,
            ))
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        protocol::accepted_versions().collect()
    }

    /// Answers differ by caller, so no shared cache may keep one.
    async fn discover(&self, _: RequestContext<RoleServer>) -> Result<DiscoverResult, ErrorData> {
        let mut discovered = DiscoverResult::from_server_info(VERSIONS.into(), self.get_info());
        discovered.cache_scope = CacheScope::Private;
        Ok(discovered)
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.and_then(|page| page.cursor).is_some_and(|cursor| !cursor.is_empty()) {
            return Err(ErrorData::invalid_params(
                "The list has one page, and takes no cursor.",
                None,
            ));
        }
        self.wants_list.store(true, Relaxed);
        let mut list = ListToolsResult::with_all_items(Vec::new());
        (list.ttl_ms, list.cache_scope) = (Some(0), Some(CacheScope::Private));
        Ok(list)
    }
}

fn listed(tool: &Tool, contract: &Contract, toon: bool) -> String {
    let description: Vec<_> =
        contract.description.clone().into_iter().chain(instructions::exception(tool)).collect();
    let description = (!description.is_empty()).then(|| description.join("\n\n").into());
    let schema = contract.schema.check.shown().as_object().cloned().unwrap_or_default();
    let mut listed = model::Tool::new_with_raw(tool.name.clone(), description, Arc::new(schema));
    listed.output_schema = output_schema(tool).filter(|_| !toon).map(Arc::new);
    let listed = listed.annotate(
        ToolAnnotations::new()
            .read_only(tool.effect == Effect::Read)
            .destructive(matches!(tool.effect, Effect::Write | Effect::Irreversible)),
    );
    serde_json::json!(listed).to_string()
}
