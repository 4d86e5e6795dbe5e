//! Whose calls, and when: the filters that suit every question.

use std::iter;

use clap::Args;

use super::{Doubt, Match, Period, any_of, removal};
use crate::{Row, State};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Filters (an entry must pass all; repeat one to mean \"or\")")]
pub struct Selection {
    /// Of this tenant
    #[arg(long, value_name = "NAME")]
    pub tenant: Vec<String>,
    /// By this agent
    #[arg(long, value_name = "NAME")]
    pub agent: Vec<String>,
    /// With this agent key
    #[arg(long, value_name = "ID", value_parser = key_id)]
    pub key_id: Vec<String>,
    /// On behalf of this person
    #[arg(long, value_name = "NAME")]
    pub user: Vec<String>,
    /// Calls of this tool, even if there is no such tool
    #[arg(long, value_name = "NAME")]
    pub tool: Vec<String>,
    /// In this run of an agent, by the id that its client gave it
    #[arg(long, value_name = "ID")]
    pub conversation: Vec<String>,
    #[command(flatten)]
    pub period: Period,
}

impl Selection {
    pub fn test(&self, row: &Row) -> Match {
        let text = |key| row.text(key).into_iter();
        let (pruned, removed) = removal(row);
        let tests = [
            any_of(&self.tenant, text("tenant"), pruned),
            any_of(&self.agent, text("agent"), pruned),
            any_of(
                &self.key_id,
                text("key_id").chain(row.turned_away().filter_map(|it| it.1)),
                pruned,
            ),
            any_of(&self.user, text("user"), removed.filter(|_| row.text("user").is_none())),
            any_of(
                &self.tool,
                text("tool").chain(text("unknown_tool")),
                removed.filter(|_| row.text("tool").is_none()),
            ),
            any_of(&self.conversation, iter::once_with(|| row.conversation()).flatten(), removed),
            self.test_time(row),
        ];
        tests.into_iter().fold(Match::Yes, Match::min)
    }

    pub fn allows_key(&self, key_id: Option<&str>) -> bool {
        any_of(&self.key_id, key_id.into_iter(), None) == Match::Yes
    }

    /// Says whether it asks for something that is not recorded of a request that is turned away.
    pub fn needs_a_call(&self) -> bool {
        [&self.tenant, &self.agent, &self.user, &self.tool, &self.conversation]
            .iter()
            .any(|names| !names.is_empty())
    }

    fn test_time(&self, row: &Row) -> Match {
        if row.times().is_some_and(|times| !self.period.overlaps(times)) {
            Match::No
        } else if row.state == State::Pruned && self.period.is_bounded() {
            Match::CannotSay(Doubt::Pruned)
        } else {
            Match::Yes
        }
    }
}

/// Someone who has found a leaked key pastes all of it, and must not be told that it did nothing.
fn key_id(text: &str) -> Result<String, std::convert::Infallible> {
    let whole_key = text.trim().strip_prefix("exeat_").and_then(|key| key.split('_').next());
    Ok(whole_key.unwrap_or(text).into())
}
