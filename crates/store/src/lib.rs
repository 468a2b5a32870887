//! The isospin server's database: schema, migrations and queries.
