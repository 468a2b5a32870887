//! The headers that let a web page of another origin call the API.
//!
//! As with oslo.middleware, a request that is not permitted only lacks them. It is the browser that refuses.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{
        Method,
        header::{self, HeaderName, HeaderValue},
    },
};

use crate::settings::Cors;

/// A page may always send these.
const SIMPLE_HEADERS: [&str; 8] = [
    "Accept",
    "Accept-Language",
    "Cache-Control",
    "Content-Language",
    "Content-Type",
    "Expires",
    "Last-Modified",
    "Pragma",
];

/// The answer to a preflight request, which comes without a token. `None` for any other request.
pub(super) fn preflight(options: &Cors, request: &HttpRequest) -> Option<HttpResponse> {
    if options.allowed_origin.is_empty() || request.method() != Method::OPTIONS {
        return None;
    }
    let mut response = HttpResponse::Ok().finish();
    let method = text(request, header::ACCESS_CONTROL_REQUEST_METHOD);
    let headers = text(request, header::ACCESS_CONTROL_REQUEST_HEADERS).split(',').map(str::trim);
    let headers = Vec::from_iter(headers.filter(|name| !name.is_empty()));
    let allowed = || options.allow_headers.iter().map(|name| name.0.as_str()).chain(SIMPLE_HEADERS);
    if options.allow_methods.iter().any(|allowed| allowed.0 == method)
        && headers.iter().all(|name| allowed().any(|allowed| allowed.eq_ignore_ascii_case(name)))
        && allow_origin(options, request, &mut response)
    {
        set(&mut response, header::ACCESS_CONTROL_ALLOW_METHODS, method);
        set(&mut response, header::ACCESS_CONTROL_ALLOW_HEADERS, &headers.join(","));
        if let Some(seconds) = options.max_age.filter(|&seconds| seconds > 0) {
            set(&mut response, header::ACCESS_CONTROL_MAX_AGE, &seconds.to_string());
        }
    }
    Some(response)
}

/// For the answer to any other request, a refusal included.
pub(super) fn add_headers(options: &Cors, request: &HttpRequest, response: &mut HttpResponse) {
    if allow_origin(options, request, response) {
        let exposed = Vec::from_iter(options.expose_headers.iter().map(|name| name.0.as_str()));
        set(response, header::ACCESS_CONTROL_EXPOSE_HEADERS, &exposed.join(","));
    }
}

/// Says whether the request's origin is permitted, and if so tells the browser.
fn allow_origin(options: &Cors, request: &HttpRequest, response: &mut HttpResponse) -> bool {
    let listed = |origin: &str| options.allowed_origin.iter().find(|allowed| allowed.0 == origin);
    let origin = text(request, header::ORIGIN);
    let Some(allowed) = listed(origin).or_else(|| listed("*")).filter(|_| !origin.is_empty()) else { return false };
    set(response, header::VARY, "Origin");
    set(response, header::ACCESS_CONTROL_ALLOW_ORIGIN, &allowed.0);
    if options.allow_credentials {
        set(response, header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true");
    }
    true
}

fn text(request: &HttpRequest, name: HeaderName) -> &str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Leaves out a header that would be empty.
fn set(response: &mut HttpResponse, name: HeaderName, value: &str) {
    if let Some(value) = HeaderValue::from_str(value).ok().filter(|value| !value.is_empty()) {
        response.headers_mut().insert(name, value);
    }
}

#[cfg(test)]
mod tests {
    use actix_web::test::TestRequest;

    use super::*;
    use crate::settings::Settings;

    /// The headers of the answer, without `access-control-`.
    fn answer(options: &str, method: Method, headers: &[(&str, &str)]) -> String {
        let options = Settings::for_tests(&format!("[cors]\n{options}")).cors;
        let request =
            headers.iter().fold(TestRequest::default().method(method), |it, &header| it.insert_header(header));
        let request = request.to_http_request();
        let response = preflight(&options, &request).unwrap_or_else(|| {
            let mut response = HttpResponse::Unauthorized().finish();
            add_headers(&options, &request, &mut response);
            response
        });
        let line = |(name, value): (&HeaderName, &HeaderValue)| {
            format!(" {}={}", name.as_str().trim_start_matches("access-control-"), value.to_str().unwrap())
        };
        let mut lines = Vec::from_iter(response.headers().iter().map(line));
        lines.sort();
        format!("{}{}", response.status().as_u16(), lines.concat())
    }

    #[test]
    fn only_what_is_permitted_gets_headers() {
        let (one, origin) = ("allowed_origin = https://a.example", ("Origin", "https://a.example"));
        let asks = |options, origin, method, headers| {
            let asked = [("Access-Control-Request-Method", method), ("Access-Control-Request-Headers", headers)];
            answer(options, Method::OPTIONS, &[origin, asked[0], asked[1]])
        };
        assert_eq!(
            asks(one, origin, "PUT", "x-auth-token, content-type"),
            "200 allow-credentials=true allow-headers=x-auth-token,content-type allow-methods=PUT \
             allow-origin=https://a.example max-age=3600 vary=Origin"
        );
        assert_eq!(asks(one, origin, "TRACE", ""), "200");
        assert_eq!(asks(one, origin, "PUT", "x-other"), "200");
        assert_eq!(asks(one, ("Origin", "https://a.example.org"), "PUT", ""), "200");
        assert_eq!(asks("", origin, "PUT", ""), "401");

        let any = "allowed_origin = *\nallow_credentials = false\nexpose_headers = A,B";
        assert_eq!(answer(any, Method::GET, &[origin]), "401 allow-origin=* expose-headers=A,B vary=Origin");
        assert_eq!(answer(any, Method::GET, &[]), "401");
    }
}
