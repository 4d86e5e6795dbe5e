//! A call that was not released, as a value: what the agent is told, and what the ledger is.

use std::{borrow::Cow, time::Duration};

use exeat_base::rate::{Rate, whole_seconds};
use exeat_ledger::Reason;
use exeat_policy::Source;
use exeat_sql_guard::Code;
use jiff::Timestamp;
use serde::Serialize;

use crate::{message, secrets::RecordedArguments, wording::Message};

/// Why a call was not released. Other crates can word one only with a [`Message`], so a source's
/// text reaches the model through the filter or not at all.
#[derive(Clone, Debug)]
pub struct Refusal(pub(crate) Box<Parts>);

#[derive(Clone, Debug)]
pub(crate) struct Parts {
    pub reason: Reason,
    /// This tells the model what to do next.
    pub message: Cow<'static, str>,
    /// This goes to the ledger alone.
    pub cause: Option<String>,
    /// This is set if the message holds the source's error text, and says whether that was cut.
    pub quotes_source: Option<bool>,
    pub ticket: Option<Ticket>,
    retry_after: Option<Duration>,
    shed: Option<Shed>,
}

/// What a client is told of the request for approval behind a refusal.
#[derive(Clone, Debug, Serialize)]
pub struct Ticket {
    pub id: String,
    /// This is `None` if the gateway does not know where a browser reaches it.
    pub url: Option<String>,
    pub expires: Timestamp,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
    #[serde(skip)]
    pub turn: u64,
}

/// What there was too much of, when a request is refused for lack of room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shed {
    Calls,
    Bytes,
    Source,
    Connections,
}

impl Refusal {
    /// A refusal in the reason's usual words.
    pub fn of(reason: Reason) -> Self {
        Self::new(reason, advice(reason))
    }

    pub fn saying(reason: Reason, message: Message) -> Self {
        Self::new(reason, message.0)
    }

    /// Makes a refusal that says when to retry. `limit` is a sentence without its full stop.
    pub fn limit(reason: Reason, limit: Message, wait: Duration) -> Self {
        let mut refusal =
            Self::saying(reason, message!("{}. Retry in {} s.", limit, whole_seconds(wait)));
        refusal.0.retry_after = Some(wait);
        refusal
    }

    pub fn service_limit(rate: Rate, wait: Duration) -> Self {
        let limit = message!("The service behind this tool is limited to {} for all callers", rate);
        Self::limit(Reason::RateLimited, limit, wait)
    }

    /// The refusal of a request that there is no room for.
    pub fn shed(cause: Shed) -> Self {
        Self::shed_until(cause, Duration::ZERO)
    }

    /// The same as [`Self::shed`], with the time after which there may be room.
    pub fn shed_until(cause: Shed, wait: Duration) -> Self {
        let limit = match cause {
            Shed::Source => message!("Too many calls wait for the system behind this tool"),
            Shed::Bytes => {
                message!("Too many large requests or replies are under way at the gateway")
            }
            Shed::Calls | Shed::Connections => {
                message!("Too many calls are under way at the gateway")
            }
        };
        let mut refusal =
            Self::limit(Reason::RateLimited, message!("{}, so nothing was done", limit), wait);
        refusal.0.shed = Some(cause);
        refusal
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    pub fn ticket(&self) -> Option<&Ticket> {
        self.0.ticket.as_ref()
    }

    pub fn shed_for(&self) -> Option<Shed> {
        self.0.shed
    }

    pub(crate) fn new(reason: Reason, message: impl Into<Cow<'static, str>>) -> Self {
        let (message, (cause, quotes_source, ticket, retry_after, shed)) =
            (message.into(), Default::default());
        Self(Box::new(Parts { reason, message, cause, quotes_source, ticket, retry_after, shed }))
    }

    /// Adds a cause, which is recorded and never shown to the agent. It may quote a source.
    pub fn because(mut self, cause: impl Into<String>) -> Self {
        self.0.cause = Some(cause.into());
        self
    }

    /// Only the filter calls this, once the policy allows it and the text is capped.
    pub(crate) fn quoting_source(mut self, text: &str, cut: bool) -> Self {
        let lead = match self.0.reason {
            Reason::ApplicationDenied => "The application refused".into(),
            Reason::OutcomeUnknown => format!("{} The tool said", advice(Reason::OutcomeUnknown)),
            _ => "The tool failed".into(),
        };
        self.0.message = format!("{lead}: {text}{}", if cut { " [cut]" } else { "" }).into();
        self.0.quotes_source = Some(cut);
        self
    }

    /// Takes the source's secrets out of the cause that is recorded.
    pub(crate) fn masked(mut self, source: &Source) -> Self {
        self.0.cause = self.0.cause.map(|cause| source.masked(&cause));
        self
    }

    /// Takes the call's secret arguments out of any text in which a source may have quoted them.
    pub(crate) fn hiding(mut self, arguments: &RecordedArguments<'_>) -> Self {
        self.0.cause.iter_mut().for_each(|cause| arguments.hide_in(cause));
        if self.0.quotes_source.is_some() {
            arguments.hide_in(self.0.message.to_mut());
        }
        self
    }

    pub(crate) fn without_quote(mut self) -> Self {
        if self.0.quotes_source.take().is_some() {
            self.0.message = advice(self.0.reason).into();
        }
        self
    }

    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    /// What the ledger says: the cause if there is one, or else the message.
    pub fn account(&self) -> &str {
        self.0.cause.as_deref().unwrap_or(&self.0.message)
    }
}

/// The SQL guard words its refusals from the agent's query and the allowed schema alone.
impl From<exeat_sql_guard::Refusal> for Refusal {
    fn from(refusal: exeat_sql_guard::Refusal) -> Self {
        let reason = match refusal.code {
            Code::Syntax => Reason::SqlSyntax,
            Code::NotReadOnly => Reason::SqlNotReadOnly,
            Code::Table => Reason::SqlTable,
            Code::Column => Reason::SqlColumn,
            Code::Function => Reason::SqlFunction,
            Code::Unsupported => Reason::SqlUnsupported,
            Code::TooLarge => Reason::TooLarge,
            Code::Tenant => return Self::of(Reason::Internal).because(refusal.to_string()),
        };
        Self::new(reason, refusal.to_string())
    }
}

fn advice(reason: Reason) -> &'static str {
    match reason {
        Reason::Unauthenticated => {
            "The key is missing, unknown, expired or revoked. Ask the operator for a new one, and send it as `Authorization: Bearer KEY`."
        }
        Reason::BadOrigin => {
            "The request's Host or Origin is not one that the gateway's policy lists."
        }
        Reason::RateLimited => {
            "This key is far over its rate of requests or of ledger bytes. Slow down, and retry after the time in Retry-After."
        }
        Reason::UnknownTool => "Unknown tool. Use one from tools/list.",
        Reason::TooLarge => "The result is too large to handle. Ask for less.",
        Reason::ApplicationDenied => {
            "The application does not allow this caller to do that. Do not retry; tell the user."
        }
        Reason::ToolChanged => {
            "This tool has changed since the operator accepted it, so it cannot be used now. Nothing was done. Tell the user that the operator must look at it."
        }
        Reason::NoCredential => {
            "This user has no credential of their own for the system behind this tool. Nothing was done. Do not retry; tell the user that the operator must add one."
        }
        Reason::Unfilterable => {
            "The tool's answer was not in a form that can be filtered, so none of it is shown. Tell the user that the operator must look at this tool."
        }
        Reason::SourceError => {
            "The tool reported an error, whose text is not shown. Check the arguments; if they are right, tell the user."
        }
        Reason::SourceUnavailable => {
            "The system behind this tool cannot be reached now. Nothing was done. Retry later; other tools may still work."
        }
        Reason::Timeout => "The tool did not answer in time. Ask for less, or retry later.",
        Reason::Cancelled => "The call was cancelled before it finished.",
        Reason::OutcomeUnknown => {
            "The change was sent, but it is not known whether it took effect. Do not send it again: check with a reading tool, or tell the user."
        }
        Reason::LedgerUnavailable => {
            "The gateway cannot record calls now, so it releases nothing. Nothing was changed. Retry later."
        }
        _ => {
            "The gateway could not handle this call. Tell the user that the operator must look at it."
        }
    }
}
