//! Every path below `/v2.0`.

use actix_web::http::Method;

use super::{discovery, quotas, rbac, router::Router};
use crate::settings::Settings;

pub(super) fn table(_settings: &Settings) -> Router {
    let mut router = Router::default();
    router.add(Method::GET, "", discovery::resources);
    router.add(Method::GET, "extensions", discovery::extensions);
    router.add(Method::GET, "extensions/{}", discovery::extension);
    quotas::add_routes(&mut router);
    rbac::add_routes(&mut router);
    router
}
