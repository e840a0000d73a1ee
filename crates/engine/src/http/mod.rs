//! How a server is reached: its address, a proxy, TLS, and connections over them.

mod address;
mod client;
mod link;
mod proxy;
mod route;
mod two;

pub use address::{Address, AddressError};
pub use client::Client;
pub(crate) use link::Link;
pub use proxy::Proxy;
pub use route::{Route, RouteError};
