//! The server's actors.
