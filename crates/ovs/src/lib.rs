//! OVSDB and OpenFlow clients for Open vSwitch.
