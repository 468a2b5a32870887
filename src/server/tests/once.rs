//! Copies of an agent's call.

use std::sync::Arc;

use crate::{
    api::{Error, Result},
    server::{
        framework::{Database, rpc::CallId},
        registry,
    },
    settings::Settings,
};

#[tokio::test]
async fn a_copy_gets_the_first_answer_whatever_its_own_work_comes_to() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let settings = Arc::new(Settings::for_tests(&format!("[DEFAULT]\nstate_path = {}\n", directory.path().display())));
    let database = Database::new(&settings, registry::catalog(&settings), registry::kinds())?;
    database.open()?;
    let call = async |id: &str, outcome: fn() -> Result<u8>| {
        let answer = CallId::new(Some(id.to_owned())).write(&database, move |_| outcome()).await;
        answer.map_err(|error| error.message)
    };
    let refuse = || Err(Error::invalid("no"));

    assert_eq!(call("a", || Ok(1)).await, Ok(1));
    assert_eq!(call("a", || Ok(2)).await, Ok(1));
    assert_eq!(call("a", refuse).await, Ok(1));
    assert_eq!(call("b", refuse).await, refuse().map_err(|error| error.message));
    assert_eq!(call("b", || Ok(3)).await, Ok(3));
    Ok(())
}
