//! A request, with its arguments kept exactly as they were sent.

use std::sync::OnceLock;

use bytes::Bytes;
use exeat_policy::Tool;

use crate::{caller::Caller, secrets::RecordedArguments};

/// As much as could be made out of a request, so that even a bad one can be recorded.
pub struct Call {
    pub caller: Caller,
    body: Bytes,
    /// The tool's name and the arguments' JSON, if the request was clearly a call of a tool.
    tool: Option<(String, Bytes)>,
    /// The arguments as they are sent on, once they are checked, if that is another spelling.
    pub(crate) respelled: OnceLock<String>,
    /// The request for approval that it was held for. Made again, it goes by that one alone.
    pub held_for: OnceLock<String>,
}

impl Call {
    pub fn new(caller: Caller, body: Bytes) -> Self {
        Self { caller, body, tool: None, respelled: OnceLock::new(), held_for: OnceLock::new() }
    }

    pub fn set_tool(&mut self, name: String, arguments: Bytes) {
        self.tool = Some((name, arguments));
    }

    pub fn body(&self) -> Bytes {
        self.body.clone()
    }

    /// The name that the agent asked for, which need not be one of the policy's.
    pub fn tool_name(&self) -> Option<&str> {
        self.tool.as_ref().map(|(name, _)| name.as_str())
    }

    /// The arguments stay text while a call runs, since a parsed value takes many times the memory.
    pub(crate) fn arguments(&self) -> &str {
        let sent = || str::from_utf8(&self.tool.as_ref()?.1).ok();
        self.respelled.get().map(String::as_str).or_else(sent).unwrap_or_default()
    }

    /// Returns the arguments without their secrets, or the whole request if it has no clear arguments.
    pub(crate) fn arguments_to_record(&self, tool: Option<&Tool>) -> RecordedArguments<'_> {
        let sent = self.tool.as_ref().map_or(&self.body, |(_, arguments)| arguments);
        RecordedArguments::new(sent, tool, self.caller.catalogue())
    }
}
