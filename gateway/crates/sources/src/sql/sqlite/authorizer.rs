//! SQLite asks before it compiles each read, call and change, whatever the SQL looks like.

use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{
    Connection,
    hooks::{AuthAction, AuthContext, Authorization},
};

use crate::sql::request::Used;

/// The endings of the names of the tables that a full-text index deletes from as it merges its
/// parts.
const INDEX_TABLES: [&str; 4] = ["_data", "_idx", "_segments", "_segdir"];

#[derive(Clone)]
pub(super) enum Rights {
    /// Our own SQL, or the operator's.
    Read,
    Append,
    Agent(Arc<Used>),
}

pub(super) fn enforce(connection: &mut Connection, rights: Rights) -> rusqlite::Result<()> {
    connection.authorizer(Some(move |context: AuthContext<'_>| {
        if allows(&rights, &context) { Authorization::Allow } else { Authorization::Deny }
    }))
}

/// Records the columns and functions that statements use, for those that are compiled and never
/// run.
pub(super) fn observe(connection: &mut Connection, seen: Arc<Mutex<Used>>) -> rusqlite::Result<()> {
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
    connection.authorizer(Some(note))
}

fn allows(rights: &Rights, context: &AuthContext<'_>) -> bool {
    match (rights, &context.action) {
        (_, AuthAction::Select | AuthAction::Recursive) => true,
        // A full-text index asks whether it has changed.
        (_, AuthAction::Pragma { pragma_name: "data_version", .. }) => true,
        (Rights::Agent(used), action) => allows_agent(used, action),
        (_, AuthAction::Function { function_name }) => *function_name != "load_extension",
        (_, AuthAction::Read { .. }) => true,
        (Rights::Read, AuthAction::Pragma { pragma_name, .. }) => {
            ["table_info", "table_xinfo", "index_list", "index_info", "foreign_key_list"]
                .contains(pragma_name)
        }
        (Rights::Append, AuthAction::Insert { .. } | AuthAction::Transaction { .. }) => true,
        // What the database's own triggers and full-text indexes do is its owner's affair.
        (
            Rights::Append,
            AuthAction::Update { table_name, .. } | AuthAction::Delete { table_name },
        ) => context.accessor.is_some() || INDEX_TABLES.iter().any(|end| table_name.ends_with(end)),
        _ => false,
    }
}

fn allows_agent(used: &Used, action: &AuthAction<'_>) -> bool {
    match *action {
        AuthAction::Read { table_name, column_name } => {
            let is_cte = column_name.is_empty() && table_name.contains('#');
            is_cte
                || ["json_each", "json_tree"].contains(&table_name)
                || used.columns.contains(&(table_name.into(), column_name.into()))
        }
        AuthAction::Function { function_name } => {
            ["->", "->>"].contains(&function_name) || used.functions.contains(function_name)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use exeat_sql_guard::{Catalog, Dialect, Schema};

    use super::*;
    use crate::sql::request::Allowed;

    #[test]
    fn sql_that_got_past_the_guard_is_stopped_here() {
        let mut connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("CREATE TABLE cars (id, vin); CREATE TABLE secrets (id)").unwrap();
        let used = Arc::default();
        observe(&mut connection, Arc::clone(&used)).unwrap();
        connection.prepare("SELECT id FROM cars").unwrap();
        let schema = Schema::new(Dialect::Sqlite, &[], &[], &Catalog::default()).unwrap();
        let allowed = Allowed::new(schema, std::mem::take(&mut *used.lock()));
        let agent = Rights::Agent(allowed.used.into_inner());
        for (rights, sql, allowed) in [
            (&agent, "SELECT count(*), max(id) FROM cars", true),
            (&agent, "SELECT id FROM cars WHERE vin = 1", false),
            (&agent, "SELECT count(*) FROM secrets", false),
            (&agent, "SELECT name FROM sqlite_master", false),
            (&agent, "SELECT sqlite_version()", false),
            (&agent, "PRAGMA table_info(cars)", false),
            (&agent, "INSERT INTO cars (id) VALUES (1)", false),
            (&Rights::Read, "DELETE FROM cars", false),
            (&Rights::Append, "INSERT INTO cars SELECT id, 1 FROM secrets", true),
            (&Rights::Append, "UPDATE cars SET id = 1", false),
            (&Rights::Append, "DROP TABLE cars", false),
        ] {
            enforce(&mut connection, rights.clone()).unwrap();
            assert_eq!(connection.prepare(sql).is_ok(), allowed, "{sql}");
        }
    }
}
