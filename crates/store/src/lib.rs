//! The server's database, the same on SQLite, PostgreSQL and MariaDB, with or without Galera.
//!
//! Resources are JSON [`Document`]s. Each declares an [`Index`]: the [`Key`]s that it is found by, the values that it
//! claims for itself alone in a [`Space`], and the documents that it needs. Claims are primary keys and references are foreign keys,
//! so they hold across any number of servers. Everything happens inside [`Store::read`] or [`Store::write`], which
//! block.
//!
//! Each kind has a format, which its [`Upgrade`]s raise. [`Store::open`] brings all documents and their indexes to it.

mod attempts;
mod body;
mod connection;
mod document;
mod error;
mod formats;
mod found;
mod galera;
mod indexes;
mod keys;
mod kinds;
mod migrate;
mod numbers;
mod outbox;
mod pool;
mod prepared;
mod queries;
mod schema;
mod session;
mod store;
mod transact;
mod tx;
mod url;

use std::sync::{Mutex, MutexGuard, PoisonError};

use document::IndexRows;
pub use document::{Change, Document, Index, Upgrade};
pub use error::{Error, Result};
pub use keys::{Key, Space};
pub use kinds::Kind;
pub use outbox::Backlog;
pub use queries::OutboxRow;
pub use store::Store;
pub use tx::{Mark, Tx};
pub use url::DatabaseUrl;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
