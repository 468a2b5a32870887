//! Typed options.
