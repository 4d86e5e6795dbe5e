//! Asks a source for all that it has, whatever the policy names. No tool is called, and no row read.

use std::sync::Arc;

use exeat_base::{Deployment, Error, Result};
use exeat_core::Failure;
use exeat_policy::{Owner, Policy, Source};
use tokio::time::{Instant, timeout_at};

pub use crate::link::Survey;
use crate::{Tokens, kinds, own_files::OwnFiles};

/// Dials the source once, and asks it. Any child that this starts is gone when it returns.
pub async fn survey(
    source: Arc<Source>,
    deployment: &Deployment,
    caller: &Owner,
    tokens: &Arc<dyn Tokens>,
) -> Result<Survey> {
    let home = &deployment.home;
    // A draft needs no valid policy.
    let own_files = Policy::load(deployment)
        .map_or_else(|_| OwnFiles::at(home), |policy| OwnFiles::of(&policy, home));
    let dialer = kinds::dialer(&source, &Arc::new(own_files), tokens);
    let dialer = dialer.map_err(|problem| Error::new(problem.message).help(problem.help))?;
    let deadline = Instant::now() + source.start_timeout;
    let surveyed = async {
        let link = dialer.clone().dial(&source.owner(caller).into(), deadline).await?;
        let surveyed = timeout_at(deadline, link.survey(deadline)).await;
        link.signals().closed.cancel();
        surveyed.map_err(Failure::late)?
    };
    let surveyed = surveyed.await;
    dialer.close().await;
    surveyed.map_err(|failure| {
        let quote = failure.quote.iter().flat_map(|quote| quote.lines());
        let quote: String = quote.map(|line| format!("\n  | {line}")).collect();
        Error::new(
            source.masked(&format!("source `{}` is unavailable: {failure}{quote}", source.name)),
        )
    })
}
