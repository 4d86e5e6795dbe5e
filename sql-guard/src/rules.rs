//! What the operator says of a table.

#[derive(Clone, Debug, Default)]
pub struct TableRule {
    /// As the database spells it: `bookings`, or `sales.bookings`.
    pub name: String,
    pub tie: Tie,
    /// The operator's SQL: only rows for which it holds exist.
    pub filter: Option<String>,
    pub columns: Vec<ColumnRule>,
    /// A name, and the operator's SQL for its value.
    pub computed: Vec<(String, String)>,
    /// A type of subject, and the column that holds its id. The column need not be allowed.
    pub subjects: Vec<(String, ColumnPath)>,
    pub description: Option<String>,
    /// A column's name, and what the model is told of it.
    pub comments: Vec<(String, String)>,
}

/// A column's name, and then keys if it holds JSON.
pub type ColumnPath = Vec<String>;

/// How a table's rows belong to a tenant.
#[derive(Clone, Debug, Default)]
pub enum Tie {
    #[default]
    Shared,
    /// This column holds the tenant.
    Tenant(String),
    /// A row belongs to whom its parent row does: `column` equals the parent's `references`.
    Parent { table: String, column: String, references: String },
}

#[derive(Clone, Debug)]
pub struct ColumnRule {
    pub path: ColumnPath,
    pub treatment: Treatment,
}

/// From the most revealing to the least. Where a column is named twice, the later one here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Treatment {
    Plain,
    Pseudonym,
    Redact,
}
