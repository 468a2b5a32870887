//! A cloud in network namespaces, for trying and testing isospin.
