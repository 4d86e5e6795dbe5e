//! What a result was made from, beyond the names that it left under.

use exeat_policy::{FieldPath, Step};
use exeat_sql_guard::{Origins, Step as ColumnStep};

use super::Rows;

/// The stored columns behind the paths that left, which are `fields`.
pub(super) fn of(rows: &Rows, fields: &[String]) -> Origins {
    if let Some(guarded) = &rows.guarded {
        return guarded.origins.clone();
    }
    let mut all = Origins::default();
    let paths = Vec::from_iter(fields.iter().map(|field| FieldPath::parse(field)));
    for (name, lineage) in rows.columns.iter().zip(rows.lineage.iter()) {
        for (field, path) in fields.iter().zip(&paths) {
            // A column that leaves whole is listed by its name, which need not parse as a path.
            if field == name || field == "$all" {
                all.add(&lineage.origins(&[]));
            } else if let Some(path) = path
                && let Some((Step::Key(column), steps)) = path.steps.split_first()
                && column == name
            {
                let steps = steps.iter().map(|step| match step {
                    Step::Key(key) => ColumnStep::Key(key.clone()),
                    Step::AnyKey => ColumnStep::Key("*".into()),
                    Step::Each => ColumnStep::Each,
                });
                all.add(&lineage.origins(&steps.collect::<Vec<_>>()));
            }
        }
    }
    all
}
