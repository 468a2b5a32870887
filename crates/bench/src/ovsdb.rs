//! Bare OVSDB transactions, so that no program has to start while the clock runs.

use std::{
    io::{BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Deserializer, Value, json};

use crate::timing::LIMIT;

/// Commits `operations` on a new connection to the server at `socket`.
pub(crate) fn transact(socket: &Path, database: &str, operations: impl IntoIterator<Item = Value>) -> Result<()> {
    let stream = UnixStream::connect(socket).with_context(|| format!("could not reach {}", socket.display()))?;
    stream.set_read_timeout(Some(LIMIT))?;
    let params = Vec::from_iter([json!(database)].into_iter().chain(operations));
    (&stream).write_all(json!({"id": 1, "method": "transact", "params": params}).to_string().as_bytes())?;
    let Some(answer) = Deserializer::from_reader(BufReader::new(&stream)).into_iter::<Value>().next() else {
        bail!("the server of {database} hung up");
    };
    let answer = answer.with_context(|| format!("no answer from {database}"))?;
    let mut outcomes = answer["result"].as_array().into_iter().flatten().chain([&answer]);
    let refusal = outcomes.find(|outcome| !outcome["error"].is_null());
    ensure!(refusal.is_none(), "{database} refused a transaction: {}", refusal.unwrap_or(&answer));
    Ok(())
}

/// Inserts references into a column of the row of that name, or deletes them.
pub(crate) fn mutate(table: &str, name: &str, column: &str, mutator: &str, rows: &[&str]) -> Value {
    let rows = Vec::from_iter(rows.iter().map(|row| json!(["uuid", row])));
    let mutation = json!([column, mutator, ["set", rows]]);
    json!({"op": "mutate", "table": table, "where": [["name", "==", name]], "mutations": [mutation]})
}
