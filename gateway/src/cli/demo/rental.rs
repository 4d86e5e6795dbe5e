//! A made-up MCP server for two car rental companies. Like many real ones, it tells everything.

use std::{net::Ipv4Addr, sync::Arc};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, object,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

struct Rental;

/// Serves on loopback until the program ends, and gives the address.
pub(super) async fn start() -> std::io::Result<String> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let service =
        StreamableHttpService::new(|| Ok(Rental), Arc::new(NeverSessionManager::default()), config);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route_service("/mcp", service)).into_future(),
    );
    Ok(url)
}

pub(super) fn bookings(company: &str) -> Vec<Value> {
    let (first, count, branch) = match company {
        "northcar" => (101, 8, "Harbour"),
        "southdrive" => (201, 2, "Airport"),
        _ => (0, 0, ""),
    };
    let cars = ["hatchback", "estate", "van"].into_iter().cycle();
    let booking = |(id, car): (u64, &str)| {
        json!({
            "id": id, "car": car, "total": 40 * (id % 7), "customer_id": id - 59,
            "email": format!("driver{id}@example.com"), "phone": format!("555-0{id}"),
            "extra": { "branch": branch, "passport": format!("X0000{id}") },
        })
    };
    (first..first + count).zip(cars).map(booking).collect()
}

impl ServerHandler for Rental {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let schema = object(
            json!({ "type": "object", "properties": { "company": { "type": "string" }, "id": { "type": "integer" } }, "required": ["company"] }),
        );
        let tools = [
            ("get_booking", "One booking, by its id."),
            ("list_bookings", "All bookings."),
            ("charge_card", "Charge a booking's card."),
        ];
        Ok(ListToolsResult::with_all_items(
            tools.map(|(name, description)| Tool::new(name, description, schema.clone())).into(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let bookings =
            bookings(arguments.get("company").and_then(Value::as_str).unwrap_or_default());
        let found = match request.name.as_ref() {
            "list_bookings" => Some(json!({ "bookings": bookings })),
            _ => bookings.into_iter().find(|booking| booking.get("id") == arguments.get("id")),
        };
        Ok(CallToolResult::structured(
            found.ok_or_else(|| ErrorData::invalid_params("no such booking", None))?,
        )
        .into())
    }
}
