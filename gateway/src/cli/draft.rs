//! `exeat draft`.

use super::{note, say};
use crate::{
    deployment::Deployment,
    draft::{self, Arguments},
    error::Result,
};

/// Nothing is printed on stdout unless all of it is, since that may be the policy itself.
pub(super) async fn run(deployment: &Deployment, arguments: Arguments) -> Result<()> {
    let draft = draft::draft(deployment, &arguments).await?;
    say(&draft.text)?;
    note(&draft.summary);
    Ok(())
}
