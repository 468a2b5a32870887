//! A cloud in network namespaces, for trying and testing isospin.

mod sandbox;

pub use sandbox::Sandbox;
