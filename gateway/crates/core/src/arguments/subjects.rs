//! The subjects that a call's arguments name.

use exeat_base::subject::subject;
use exeat_ledger::Reason;
use exeat_policy::{Step, Tool};

use super::Arguments;
use crate::refusal::Refusal;

/// With this many subjects beside the arguments, an entry still fits the ledger.
const MAX_SUBJECTS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Named {
    pub subjects: Vec<String>,
    /// Whether an argument may stand for more people than are listed for it.
    pub may_be_more: bool,
}

pub(crate) fn subjects_in(tool: &Tool, arguments: &Arguments) -> Result<Named, Refusal> {
    let named = subjects_named(tool, &arguments.json);
    if named.subjects.len() > MAX_SUBJECTS {
        return Err(Refusal::new(
            Reason::TooLarge,
            format!("One call can name at most {MAX_SUBJECTS} subjects. Split it up."),
        ));
    }
    Ok(named)
}

/// Returns the subjects that `arguments` name, even in a bad call, since that is about them too.
pub(crate) fn subjects_named(tool: &Tool, arguments: &str) -> Named {
    let mut named = Named::default();
    for (kind, path) in &tool.subjects.arguments {
        let values = Step::follow_all(&path.steps, serde_json::from_str(arguments).ok());
        // A path names a scalar, or a list of scalars.
        let listed = Step::follow_all(&[Step::Each], values.iter().copied());
        let ids = values.into_iter().filter(|it| !it.get().starts_with('[')).chain(listed);
        let ids = ids.map(|id| id.get());
        named.may_be_more |= ids.clone().any(|id| tool.subjects.may_hide_people(kind, id));
        named.subjects.extend(ids.filter_map(|id| subject(kind, id)).take(MAX_SUBJECTS + 1));
    }
    named
}
