//! A client for Ironic's events.

use anyhow::{Context, Result, bail};
use reqwest::{StatusCode, header::CONTENT_TYPE};

use super::keystone::Session;
use crate::settings::{self, Settings};

/// The first that has `/events`.
const MICROVERSION: &str = "1.54";

pub(crate) struct Ironic {
    session: Session,
    options: settings::Ironic,
}

impl Ironic {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let session = Session::new(&settings.ironic_account).context("cannot use [ironic]")?;
        Ok(Self { session, options: settings.ironic.clone() })
    }

    /// Sends `events`, each in JSON.
    pub(crate) async fn post(&self, events: &[&str]) -> Result<()> {
        let settings::Ironic { endpoint_override, valid_interfaces, region_name, .. } = &self.options;
        let body = format!(r#"{{"events":[{}]}}"#, events.join(","));
        let sending = self.session.send(|client, login| {
            let url = match endpoint_override {
                Some(url) => url.trim_end_matches('/'),
                None => login.endpoint("baremetal", valid_interfaces, region_name.as_deref())?,
            };
            let request = client.post(format!("{}/v1/events", url.trim_end_matches("/v1")));
            let request = request.header("x-openstack-ironic-api-version", MICROVERSION);
            Ok(request.header(CONTENT_TYPE, "application/json").body(body.clone()))
        });
        let (response, login) = sending.await?;
        match response.status() {
            status if status.is_success() => Ok(()),
            StatusCode::FORBIDDEN => {
                self.session.renew_soon(&login).await;
                bail!("it answered 403 Forbidden; its policy must allow the account in [ironic] baremetal:events:post")
            }
            status => bail!("it answered {status}"),
        }
    }
}
