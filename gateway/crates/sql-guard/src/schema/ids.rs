//! SQL that carries the ids of subjects: one row's, and a group's.
//!
//! What reaches the gateway is JSON text, in which every string and number is an id. An empty
//! object or [`crate::WITHHELD`] stands for ids that could not be found, and `true` for the several
//! people behind a total. NULL is nobody.

use crate::Dialect;

/// A group of at most this many people is too small to hide whose value its key, its least or its greatest is.
pub(crate) const FEW: usize = 5;
/// The ids in one value are given up beyond this, so that they cannot crowd out the rows.
const MAX_LIST_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// One id, as an integer or as text. This is far cheaper to compare than its JSON.
    Scalar,
    Json,
    /// JSON that lists a whole group, from which a value was kept that may be any member's.
    Group,
}

/// SQL for the ids of one type of subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ids {
    pub kind: String,
    pub sql: String,
    pub form: Form,
    /// This is set for a row's id that can also be found by the row's key, and for the
    /// [`Self::if_one`] of a group of such rows.
    pub row: Option<Row>,
}

/// The row of a table that an id is from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    /// The index of the table's stand-in, and of the subject among the table's.
    pub stand_in: usize,
    pub subject: usize,
    /// SQL for the row's key, which is NULL where the id does not count.
    pub key: String,
}

impl Ids {
    pub fn with(&self, sql: String) -> Self {
        Self { kind: self.kind.clone(), sql, form: self.form, row: None }
    }

    /// The id in only those rows for which the SQL around it is not NULL.
    pub fn picked(&self, before: &str, after: &str) -> Self {
        let around = |sql: &str| format!("{before}{sql}{after}");
        // A condition on a whole group picks none of its rows.
        let row = self.row.as_ref().filter(|_| self.form == Form::Scalar);
        let row = row.map(|row| Row { key: around(&row.key), ..*row });
        Self { row, ..self.with(around(&self.sql)) }
    }

    /// Whether working it out makes the engine sort the group's rows.
    pub fn needs_sort(&self) -> bool {
        self.sql.contains("(DISTINCT ")
    }

    pub fn json(&self, dialect: Dialect) -> Self {
        let sql = &self.sql;
        if self.form != Form::Scalar {
            return self.clone();
        }
        self.as_json(match dialect {
            Dialect::Sqlite => format!("nullif(json_quote({sql}), 'null')"),
            Dialect::Postgres => format!("to_json({sql})::text"),
            Dialect::Clickhouse => format!("toJSONString({sql})"),
            Dialect::Mysql => format!("JSON_QUOTE(CONVERT({sql} USING utf8mb4))"),
        })
    }

    /// The person, if all rows of a group or of the window in `over` are one's. Otherwise `several`.
    pub fn if_one(&self, dialect: Dialect, over: &str, several: Several) -> Self {
        let [least, greatest] = ["min", "max"].map(|name| format!("{name}({}){over}", self.sql));
        let (one, many) = (self.with(least.clone()).json(dialect).sql, several.sql());
        let sql = format!(
            "CASE WHEN {least} = {greatest} THEN {one} WHEN {least} < {greatest} THEN {many} END"
        );
        match several {
            Several::Total => self.as_json(sql),
            Several::Unknown => Self { form: Form::Group, ..self.with(sql) },
        }
    }

    /// The people whose value a group's key is: all if they are few, and else the mark of a total.
    pub fn of_key(&self, dialect: Dialect) -> Self {
        // Many groups may have kept the value of the same one person.
        if self.form == Form::Group { self.all(dialect) } else { self.if_at_most(dialect, FEW) }
    }

    pub fn if_at_most(&self, dialect: Dialect, most: usize) -> Self {
        let (all, total) = (self.list(dialect), Several::Total.sql());
        let count = format!("count(DISTINCT {})", self.sql);
        self.as_json(format!(
            "CASE WHEN {count} > {most} THEN {total} WHEN {count} > 0 THEN {all} END"
        ))
    }

    /// All the people of a group.
    pub fn all(&self, dialect: Dialect) -> Self {
        let (all, unknown) = (self.list(dialect), Several::Unknown.sql());
        let sql = format!(
            "CASE WHEN length({all}) > {MAX_LIST_BYTES} THEN {unknown} WHEN count({}) > 0 THEN {all} END",
            self.sql
        );
        Self { form: Form::Group, ..self.with(sql) }
    }

    fn list(&self, dialect: Dialect) -> String {
        let sql = &self.sql;
        let items = match (dialect, self.form) {
            (Dialect::Mysql, _) => {
                let json = self.json(dialect).sql;
                return format!(
                    "CONCAT('[', COALESCE(GROUP_CONCAT(DISTINCT ({json}) COLLATE utf8mb4_bin), ''), ']')"
                );
            }
            (Dialect::Sqlite, Form::Scalar) => return format!("json_group_array(DISTINCT {sql})"),
            (Dialect::Postgres, Form::Scalar) => {
                return format!("to_json(array_agg(DISTINCT {sql}))::text");
            }
            (Dialect::Clickhouse, Form::Scalar) => {
                return format!("toJSONString(groupUniqArray({sql}))");
            }
            (Dialect::Sqlite, _) => format!("group_concat(DISTINCT {sql})"),
            (Dialect::Postgres, _) => format!("string_agg(DISTINCT {sql}, ',')"),
            (Dialect::Clickhouse, _) => {
                format!("arrayStringConcat(groupUniqArray({sql}), ',')")
            }
        };
        format!("'[' || coalesce({items}, '') || ']'")
    }

    fn as_json(&self, sql: String) -> Self {
        Self { form: Form::Json, ..self.with(sql) }
    }
}

/// What stands for more than one person.
#[derive(Clone, Copy)]
pub(crate) enum Several {
    Total,
    Unknown,
}

impl Several {
    pub(super) fn sql(self) -> &'static str {
        match self {
            Self::Total => "'true'",
            Self::Unknown => "'{}'",
        }
    }
}
