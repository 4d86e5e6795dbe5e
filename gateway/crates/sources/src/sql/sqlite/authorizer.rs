//! SQLite asks before it compiles each read, call and change, whatever the SQL looks like.

use std::sync::Arc;

use exeat_sql_guard::SQLITE_NEEDLE_FUNCTION;
use parking_lot::Mutex;
use rusqlite::{
    Connection,
    hooks::{AuthAction, AuthContext, Authorization},
};

use crate::sql::request::{Access, Allowed, Used};

/// The endings of the names of the tables that a full-text index deletes from as it merges its
/// parts.
const INDEX_TABLES: [&str; 4] = ["_data", "_idx", "_segments", "_segdir"];

pub(super) fn enforce(connection: &mut Connection, access: Access) -> rusqlite::Result<()> {
    connection.authorizer(Some(move |context: AuthContext<'_>| {
        if allows(&access, &context) { Authorization::Allow } else { Authorization::Deny }
    }))
}

/// Records the columns and functions that statements use, for those that are compiled and never
/// run.
pub(super) fn observe(connection: &mut Connection) -> rusqlite::Result<Arc<Mutex<Used>>> {
    let used = Arc::new(Mutex::new(Used::default()));
    let seen = used.clone();
    let note = move |context: AuthContext<'_>| {
        match context.action {
            AuthAction::Read { table_name, column_name } => {
                // A count reads a table and none of its columns.
                seen.lock()
                    .columns
                    .extend([column_name, ""].map(|column| (table_name.into(), column.into())));
            }
            AuthAction::Function { function_name } => {
                seen.lock().functions.insert(function_name.into());
            }
            _ => {}
        }
        Authorization::Allow
    };
    connection.authorizer(Some(note)).map(|()| used)
}

/// Looks again at what the schema's own SQL uses, and says whether that has changed.
pub(super) fn relearn(connection: &mut Connection, allowed: &Allowed) -> bool {
    let Ok(seen) = observe(connection) else { return false };
    if allowed.schema.probes().any(|sql| connection.prepare(&sql).is_err()) {
        return false;
    }
    let (mut seen, mut used) = (std::mem::take(&mut *seen.lock()), allowed.used.write());
    // The guard takes this name for a row's key until it has seen a column that hides the key.
    seen.columns.retain(|it| !it.1.eq_ignore_ascii_case("_rowid_") || used.columns.contains(it));
    let changed = seen.columns != used.columns || seen.functions != used.functions;
    *used = seen;
    changed
}

fn allows(access: &Access, context: &AuthContext<'_>) -> bool {
    match (access, &context.action) {
        (_, AuthAction::Select | AuthAction::Recursive) => true,
        // A full-text index asks whether it has changed.
        (_, AuthAction::Pragma { pragma_name: "data_version", .. }) => true,
        (Access::Guarded(allowed), action) => allows_agent(allowed, action),
        (_, AuthAction::Function { function_name }) => *function_name != "load_extension",
        (_, AuthAction::Read { .. }) => true,
        (Access::Read, AuthAction::Pragma { pragma_name, .. }) => {
            ["table_info", "table_xinfo", "index_list", "index_info", "foreign_key_list"]
                .contains(pragma_name)
        }
        (Access::Append, AuthAction::Insert { .. } | AuthAction::Transaction { .. }) => true,
        // What the database's own triggers and full-text indexes do is its owner's affair.
        (
            Access::Append,
            AuthAction::Update { table_name, .. } | AuthAction::Delete { table_name },
        ) => context.accessor.is_some() || INDEX_TABLES.iter().any(|end| table_name.ends_with(end)),
        _ => false,
    }
}

fn allows_agent(Allowed { schema, used }: &Allowed, action: &AuthAction<'_>) -> bool {
    let used = used.read();
    match *action {
        AuthAction::Read { table_name, column_name } => {
            let is_cte = column_name.is_empty() && table_name.contains('#');
            is_cte
                || ["json_each", "json_tree"].contains(&table_name)
                || used.columns.contains(&(table_name.into(), column_name.into()))
        }
        AuthAction::Function { function_name } => {
            ["->", "->>", SQLITE_NEEDLE_FUNCTION].contains(&function_name)
                || schema.allows_function(function_name)
                || used.functions.contains(function_name)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use exeat_sql_guard::{Catalog, Dialect, Schema};

    use super::*;

    #[test]
    fn sql_that_got_past_the_guard_is_stopped_here() {
        let mut connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("CREATE TABLE cars (id, vin); CREATE TABLE secrets (id)").unwrap();
        let used = observe(&mut connection).unwrap();
        connection.prepare("SELECT id FROM cars").unwrap();
        let schema = Schema::new(Dialect::Sqlite, &[], &[], &Catalog::default()).unwrap();
        let used = std::mem::take(&mut *used.lock()).into();
        let agent = Access::Guarded(Arc::new(Allowed { schema, used }));
        for (access, sql, allowed) in [
            (&agent, "SELECT count(*), max(id) FROM cars", true),
            (&agent, "SELECT id FROM cars WHERE vin = 1", false),
            (&agent, "SELECT count(*) FROM secrets", false),
            (&agent, "SELECT name FROM sqlite_master", false),
            (&agent, "SELECT sqlite_version()", false),
            (&agent, "PRAGMA table_info(cars)", false),
            (&agent, "INSERT INTO cars (id) VALUES (1)", false),
            (&Access::Read, "DELETE FROM cars", false),
            (&Access::Append, "INSERT INTO cars SELECT id, 1 FROM secrets", true),
            (&Access::Append, "UPDATE cars SET id = 1", false),
            (&Access::Append, "DROP TABLE cars", false),
        ] {
            enforce(&mut connection, access.clone()).unwrap();
            assert_eq!(connection.prepare(sql).is_ok(), allowed, "{sql}");
        }
    }
}
