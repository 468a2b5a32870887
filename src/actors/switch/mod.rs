//! The OVS agent's actors.
