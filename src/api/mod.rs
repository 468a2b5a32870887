//! HTTP: routes, query conventions, authentication and policy.
