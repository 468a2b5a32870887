//! The actors that speak to the bus.
