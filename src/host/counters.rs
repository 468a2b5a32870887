//! A namespace's metering table.

use anyhow::{Context, Result};

use super::{netns::Netns, program::NFT};
use crate::plan::metering::table::{Listing, TABLE};

/// How `nft` says that there is no such table. It runs without a locale.
const ABSENT: &str = "Error: No such file or directory";

pub(crate) async fn list(netns: &Netns) -> Result<Listing> {
    match NFT.run(netns, &["--json", &format!("list table {TABLE}")], "").await {
        Ok(json) => Listing::parse(&json).context("nft's listing cannot be read"),
        Err(error) if error.to_string().contains(ABSENT) => Ok(Listing::default()),
        Err(error) => Err(error),
    }
}
