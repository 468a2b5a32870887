//! Statements that stay prepared where diesel's own would not, which saves a round trip and a parse each time.

use std::marker::PhantomData;

use diesel::{
    QueryResult, RunQueryDsl,
    backend::Backend,
    query_builder::{AstPass, Query, QueryFragment, QueryId},
    serialize::ToSql,
    sql_types::{BigInt, HasSqlType, Text},
};

/// Each length of a list is another statement for the database to keep.
const MOST_VALUES_KEPT: usize = 48;

#[derive(Clone, Copy)]
pub(crate) enum Bound<'a> {
    Text(&'a str),
    Number(i64),
}

/// SQL with a `?` for each value.
pub(crate) struct Prepared<'a>(pub(crate) &'a str, pub(crate) &'a [Bound<'a>]);

/// A statement whose rows have these columns.
pub(crate) struct Selecting<'a, Columns>(Prepared<'a>, PhantomData<Columns>);

impl<'a> Prepared<'a> {
    pub(crate) fn selecting<Columns>(self) -> Selecting<'a, Columns> {
        Selecting(self, PhantomData)
    }
}

/// `item, item, item`
pub(crate) fn list(item: &str, count: usize) -> String {
    vec![item; count].join(", ")
}

impl<Columns> Query for Selecting<'_, Columns> {
    type SqlType = Columns;
}

impl<Columns, Connection> RunQueryDsl<Connection> for Selecting<'_, Columns> {}

impl<Columns> QueryId for Selecting<'_, Columns> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<'a, Columns, Db: Backend> QueryFragment<Db> for Selecting<'a, Columns>
where
    Prepared<'a>: QueryFragment<Db>,
{
    fn walk_ast<'b>(&'b self, out: AstPass<'_, 'b, Db>) -> QueryResult<()> {
        self.0.walk_ast(out)
    }
}

impl<Connection> RunQueryDsl<Connection> for Prepared<'_> {}

impl QueryId for Prepared<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<Db: Backend + HasSqlType<Text> + HasSqlType<BigInt>> QueryFragment<Db> for Prepared<'_>
where
    str: ToSql<Text, Db>,
    i64: ToSql<BigInt, Db>,
{
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Db>) -> QueryResult<()> {
        if self.1.len() > MOST_VALUES_KEPT {
            out.unsafe_to_cache_prepared();
        }
        let mut values = self.1.iter();
        for piece in self.0.split('?') {
            out.push_sql(piece);
            match values.next() {
                Some(Bound::Text(text)) => out.push_bind_param::<Text, str>(text)?,
                Some(Bound::Number(number)) => out.push_bind_param::<BigInt, i64>(number)?,
                None => {}
            }
        }
        Ok(())
    }
}
