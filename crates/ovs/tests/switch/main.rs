//! The clients against a real Open vSwitch, whose own tools are the judge.

mod openflow;
mod ovsdb;
mod peers;
