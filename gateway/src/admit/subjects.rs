//! The subjects that a call's arguments name.

use std::collections::BTreeMap;

use exeat_ledger::Reason;
use serde_json::value::RawValue;

use super::Arguments;
use crate::{
    policy::{Step, Tool},
    present::subject,
    release::Refusal,
};

/// With these and the arguments, an entry still fits the ledger.
const MAX_SUBJECTS: usize = 10_000;

pub(super) fn in_arguments(tool: &Tool, arguments: &Arguments) -> Result<Vec<String>, Refusal> {
    let subjects = subjects_named(tool, &arguments.json);
    if subjects.len() > MAX_SUBJECTS {
        return Err(Refusal::new(
            Reason::TooLarge,
            format!("One call can name at most {MAX_SUBJECTS} subjects. Split it up."),
        ));
    }
    Ok(subjects)
}

/// `arguments` need not be sound: a refused call is about whom it names, too.
pub(crate) fn subjects_named(tool: &Tool, arguments: &str) -> Vec<String> {
    let mut subjects = Vec::new();
    for (kind, path) in &tool.subjects.arguments {
        let mut values: Vec<&RawValue> = serde_json::from_str(arguments).into_iter().collect();
        for step in &path.steps {
            values = values.into_iter().flat_map(|value| follow(value, step)).collect();
        }
        // A path names a scalar, or a list of scalars.
        let listed: Vec<_> = values.iter().flat_map(|value| follow(value, &Step::Each)).collect();
        subjects.extend(
            values
                .into_iter()
                .chain(listed)
                .filter_map(|id| subject(kind, id))
                .take(MAX_SUBJECTS + 1),
        );
    }
    subjects
}

/// Values stay as they were written, so that a long id keeps its digits.
fn follow<'a>(value: &'a RawValue, step: &Step) -> Vec<&'a RawValue> {
    let members =
        || serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()).unwrap_or_default();
    match step {
        Step::Key(key) => members().remove(key).into_iter().collect(),
        Step::AnyKey => members().into_values().collect(),
        Step::Each => serde_json::from_str(value.get()).unwrap_or_default(),
    }
}
