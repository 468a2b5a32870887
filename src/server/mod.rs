//! What the server decides: addresses, segments, binding and scheduling.
