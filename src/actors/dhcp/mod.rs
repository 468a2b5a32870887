//! The DHCP agent's actors.
