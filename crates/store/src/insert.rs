//! An `INSERT` of several rows of text. Unlike diesel's own, it stays prepared, which saves a round trip and a parse.

use diesel::{
    QueryResult,
    backend::Backend,
    query_builder::{AstPass, QueryFragment, QueryId},
    serialize::ToSql,
    sql_types::{HasSqlType, Text},
};

/// Each number of rows is another statement for the database to keep.
const MOST_ROWS_KEPT: usize = 12;

pub(crate) struct Insert<'a, const COLUMNS: usize> {
    /// The table and its columns, in SQL.
    pub(crate) into: &'static str,
    pub(crate) rows: &'a [[&'a str; COLUMNS]],
}

impl<const COLUMNS: usize> QueryId for Insert<'_, COLUMNS> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<Db: Backend + HasSqlType<Text>, const COLUMNS: usize> QueryFragment<Db> for Insert<'_, COLUMNS>
where
    str: ToSql<Text, Db>,
{
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Db>) -> QueryResult<()> {
        if self.rows.len() > MOST_ROWS_KEPT {
            out.unsafe_to_cache_prepared();
        }
        out.push_sql("INSERT INTO ");
        out.push_sql(self.into);
        for (place, row) in self.rows.iter().enumerate() {
            out.push_sql(if place == 0 { " VALUES " } else { ", " });
            for (column, value) in row.iter().enumerate() {
                out.push_sql(if column == 0 { "(" } else { ", " });
                out.push_bind_param::<Text, str>(value)?;
            }
            out.push_sql(")");
        }
        Ok(())
    }
}
